"""The MCP configuration of other agents: finding it, sending it through the hub, and copying it."""
