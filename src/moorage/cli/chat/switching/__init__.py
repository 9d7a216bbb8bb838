"""Choosing a thread, and moving a chat to it."""
