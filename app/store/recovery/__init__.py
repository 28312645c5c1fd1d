"""From stored bytes to tables in memory: after a restart, and behind other replicas."""
