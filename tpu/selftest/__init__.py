"""What `tpu-embed selftest` checks on the hardware that it finds."""
