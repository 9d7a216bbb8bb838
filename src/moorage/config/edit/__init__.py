"""Changing a file of settings, such as config.toml, while its comments and layout stay."""
