"""Running hooks: what they are given, what their answers mean, and how a call passes them."""
