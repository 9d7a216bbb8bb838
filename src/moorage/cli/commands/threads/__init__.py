"""`moorage threads`: listing, searching, exporting and deleting threads."""
