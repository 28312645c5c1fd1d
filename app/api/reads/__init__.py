"""Where a read runs: on the event loop, in a device's next batch, or on a thread."""
