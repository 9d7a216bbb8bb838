"""The handlers of the app-server's requests, by subject. `table.py` lists them all."""
