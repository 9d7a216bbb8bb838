"""moorage's own tools. Each module has a row in `domain/builtin_tools.py`, and a function `tools`."""
