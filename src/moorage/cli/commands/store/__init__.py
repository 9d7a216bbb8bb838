"""`moorage store`: copying threads between stores."""
