"""Reading the command line, and the help that describes it."""
