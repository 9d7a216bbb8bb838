"""Reaching a running moorage from a command: the daemon, or one inside this process."""
