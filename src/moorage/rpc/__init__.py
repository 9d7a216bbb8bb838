"""Internal. Two-way JSON-RPC, and the serving side of MCP on top of it."""
