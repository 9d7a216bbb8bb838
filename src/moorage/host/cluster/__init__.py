"""Internal. Threads that any node serves, and that one node at a time runs."""
