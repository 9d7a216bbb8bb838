"""`moorage app-server`: Codex's protocol on stdio, or on a socket for WebSocket clients."""
