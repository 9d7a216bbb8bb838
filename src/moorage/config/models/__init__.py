"""Models in the configuration: what it says of each, and which one a thread gets."""
