"""Finding skills, and reading their settings."""
