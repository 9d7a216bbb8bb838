"""The terminal chat, which `moorage chat` and `moorage attach` both run."""
