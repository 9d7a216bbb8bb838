"""`moorage attach`: joining a thread that exists."""
