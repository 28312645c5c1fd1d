"""Takes snapshots when they are due, and gives back the space of what they replace."""
