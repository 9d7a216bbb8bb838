"""Codex's `.rules` files, which are Starlark programs that declare rules for commands and hosts."""
