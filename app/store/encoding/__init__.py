"""The stored bytes of a change, of a table's rows, and of a snapshot's manifest."""
