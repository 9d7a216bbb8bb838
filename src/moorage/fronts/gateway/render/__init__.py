"""Turning threads and their events into the gateway's shapes. No I/O."""
