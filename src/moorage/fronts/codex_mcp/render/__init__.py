"""Turning a thread's events into those of `codex mcp-server`. No I/O."""
