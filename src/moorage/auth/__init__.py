"""Internal. Credentials: stored keys, logins to HTTP servers, and the tokens that admit clients."""
