"""The one thread that changes anything, and the writes that it is handed."""
