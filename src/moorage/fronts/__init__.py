"""Internal. One package for each protocol that clients speak, which turns its requests into calls of the host."""
