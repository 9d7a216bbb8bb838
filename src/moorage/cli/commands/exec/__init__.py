"""`moorage exec`: one turn, for scripts."""
