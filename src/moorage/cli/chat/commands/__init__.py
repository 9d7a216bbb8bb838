"""The chat's slash commands, in one module for each subject."""
