"""The roles that sub-agents can take."""
