"""MCP servers' tools, as the model sees and calls them."""
