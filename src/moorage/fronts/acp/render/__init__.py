"""Turning a thread's events into what an editor is sent. No I/O."""
