"""The pipeline stages, one subpackage each, and the topology that connects them."""
