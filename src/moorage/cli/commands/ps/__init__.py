"""`moorage ps`: showing what is running."""
