"""Keeping a tool's output within the model's budget."""
