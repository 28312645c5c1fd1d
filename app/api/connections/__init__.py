"""Sockets: accepting them, bounding what they hold, and answering small reads with no ASGI."""
