"""End-to-end tests of the flywheel."""
