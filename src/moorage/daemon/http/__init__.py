"""The daemon's HTTP addresses: the web page, WebSockets, metrics and the hub."""
