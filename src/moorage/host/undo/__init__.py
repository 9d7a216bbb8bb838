"""Showing and taking back the changes of one thread, and the merge and the writer that this takes."""
