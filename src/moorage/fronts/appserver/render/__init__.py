"""Turning threads and their events into Codex's shapes. No I/O."""
