"""OAuth logins to HTTP servers, through the official SDK in a process of its own."""
