"""A web server for confined commands to reach."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from moorage.testing import call


class Site(ThreadingHTTPServer):
    """A server on the machine's loopback, which counts its requests."""

    def __init__(self, host):
        class Handler(BaseHTTPRequestHandler):
            def do_GET(handler):
                self.requests += 1
                handler.wfile.write(b"HTTP/1.0 200 OK\r\n\r\nserved")

        super().__init__((host, 0), Handler)
        self.requests, self.url = 0, f"http://{host}:{self.server_port}/"
        self.fetch = call("exec_command", {"cmd": f"curl -sS {self.url}"})
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def server_bind(self):
        self.socket.bind(self.server_address)  # without looking its own name up
        self.server_port = self.socket.getsockname()[1]

    def close(self):
        self.shutdown()
        self.server_close()
