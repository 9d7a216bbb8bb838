"""The ways to an MCP server: a process's pipes, or HTTP."""
