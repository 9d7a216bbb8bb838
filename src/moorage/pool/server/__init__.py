"""One running MCP server: its connection, its calls and its log."""
