"""The SQL database under the journal: SQLite for one server, PostgreSQL for replicas."""
