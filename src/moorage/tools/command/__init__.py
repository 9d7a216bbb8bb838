"""Running the shell commands of a thread."""
