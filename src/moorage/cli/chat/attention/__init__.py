"""Which threads need the person, and how a chat tells them."""
