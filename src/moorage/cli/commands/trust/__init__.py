"""`moorage trust`: accepting a workspace and its MCP servers."""
