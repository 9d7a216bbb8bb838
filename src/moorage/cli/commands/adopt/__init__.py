"""`moorage adopt`: sending other agents' MCP servers through the pool."""
