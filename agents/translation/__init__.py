"""The stage that translates lines while they are being spoken."""
