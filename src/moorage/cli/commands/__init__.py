"""One module for each subcommand, with a function `run`. A folder has it in `command.py`."""
