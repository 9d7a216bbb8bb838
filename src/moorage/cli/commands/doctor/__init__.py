"""`moorage doctor`: trying each part of the setup."""
