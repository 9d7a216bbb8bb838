"""The chat's input: its keys, its completion and history, and carrying out what was typed."""
