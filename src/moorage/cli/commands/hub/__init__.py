"""`moorage hub`: the pool as an MCP server for another agent."""
