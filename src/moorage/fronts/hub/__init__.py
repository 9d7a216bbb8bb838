"""The hub: the pool, served to other agents as one MCP server."""
