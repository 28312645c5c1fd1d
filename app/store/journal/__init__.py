"""The database's tables: the chain of changes, and replies, leases and snapshots."""
