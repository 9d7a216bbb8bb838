"""Internal. The `moorage` command. Each part is imported only when it runs."""
