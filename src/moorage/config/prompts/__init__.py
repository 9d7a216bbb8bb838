"""Saved prompts: the Markdown files that a user runs as slash commands."""
