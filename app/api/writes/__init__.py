"""How the large bodies of updates and imports reach the writer."""
