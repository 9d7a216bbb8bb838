"""Internal. The `moorage` command, of which each part is imported only when it runs.

`main.py` is the entry, and `command_table.py` lists the commands, whose code is in `commands/`. They share `args/` for
the command line, `connect/` for reaching the daemon, `ui/` for the terminal, and `chat/`.
"""
