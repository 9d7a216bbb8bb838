"""The definitions of MCP servers, from every source, and the trust in them."""
