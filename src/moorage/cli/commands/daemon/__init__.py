"""`moorage daemon`: starting, stopping and asking after the daemon."""
