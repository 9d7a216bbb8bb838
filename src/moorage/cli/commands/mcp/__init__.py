"""`moorage mcp`: adding, inspecting, calling and logging in to MCP servers."""
