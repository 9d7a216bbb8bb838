"""Turning requests in Codex's shapes into the domain's values."""
