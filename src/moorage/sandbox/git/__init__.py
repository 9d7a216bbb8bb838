"""Opening a repository's data to one confined command, while its settings and hooks stay read-only."""
