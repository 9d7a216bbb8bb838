"""The commands, one for each row of `cli/command_table.py`. None imports another, but for `acp login`.

A command is a folder of its name, with `_` for `-`:

- `options.py` has `add_options(parser)`, which gives the command its arguments, its long help and its examples.
  Help and tab completion import this module, so it imports nothing that is slow to load.
- `command.py` has `run(options)`, which returns the exit code. It is imported only when the command runs.

A command that needs no slow import even to run is a single module with both functions.
"""
