"""`moorage nodes`: showing the daemons of a cluster."""
