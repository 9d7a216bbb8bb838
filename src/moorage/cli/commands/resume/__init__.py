"""`moorage resume`: picking a thread, and going on with it."""
