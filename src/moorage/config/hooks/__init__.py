"""Finding hooks, and deciding which of them may run."""
