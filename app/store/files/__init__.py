"""The snapshot store: files that are written once, in a folder or a bucket."""
