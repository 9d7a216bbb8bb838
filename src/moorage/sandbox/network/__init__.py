"""A thread's own network: its localhost, the proxy that leads out of it, and the ports that lead in."""
