"""The chat's input: its keys, its completion, and carrying out what was typed."""
