"""Which threads need their user: who is looking at what, and telling clients of changes."""
