"""The leases on MCP servers that a thread or a client holds."""
