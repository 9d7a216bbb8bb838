"""Reaching an MCP server over HTTP."""
