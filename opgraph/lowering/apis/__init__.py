"""API declarations, a file per family."""
