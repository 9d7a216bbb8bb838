"""Codex's permission profiles: what each says, and which one a thread is held to."""
