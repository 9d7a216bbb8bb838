"""Internal. Copying threads from one store to another, of either kind."""
