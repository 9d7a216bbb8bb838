"""Programs that find a server and run it, such as npx, uvx and `python -m`."""
