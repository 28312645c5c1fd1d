"""What an operator runs on a stopped server: `tpu-embed load-backup` and `migrate`."""
