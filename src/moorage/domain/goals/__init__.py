"""Goals: objectives that a thread works on by itself."""
