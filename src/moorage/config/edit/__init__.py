"""Changing moorage's config.toml, while its comments and layout stay."""
