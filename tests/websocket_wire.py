"""A WebSocket client on a bare socket, which reads only when it is asked to."""

import json
import re
import socket
import struct

from harness import PATIENCE, App

TEXT, CLOSE = 1, 8


class Listening:
    """`moorage app-server --listen`, once it has said how to reach it."""

    def __init__(self, world, url, *arguments, **options):
        self.process = world.start("app-server", "--listen", url, *arguments, **options)
        self.said = self.process.stderr.read1().decode()
        assert "listening on: " in self.said, self.said + self.process.stderr.read().decode()
        self.url = re.search("listening on: (.*)", self.said)[1]
        self.token_file = (found := re.search("token file: (.*)", self.said)) and found[1]
        self.token = None
        if self.token_file:
            with open(self.token_file) as file:
                self.token = file.read().strip()

    def connect(self, token=None, path="/", **headers):
        if token := token or self.token:
            headers = {"Authorization": f"Bearer {token}", **headers}
        return WebSocket(self.url, path, headers)

    def status(self, *arguments, **options):
        with self.connect(*arguments, **options) as client:
            return client.status

    def app(self, token=None):
        app = WebSocketApp(self.connect(token))
        app.call("initialize", clientInfo={"name": "test", "version": "1"})
        return app


class WebSocket:
    def __init__(self, url, path, headers, tls=None):
        scheme, _, address = url.partition("://")
        self.sock = socket.socket(socket.AF_UNIX if scheme == "unix" else socket.AF_INET)
        self.sock.settimeout(PATIENCE)
        self.sock.connect(address if scheme == "unix" else ("127.0.0.1", int(address.rpartition(":")[2])))
        if tls:
            self.sock = tls.wrap_socket(self.sock, server_hostname="localhost")
        upgrade = {"Host": "localhost", "Connection": "Upgrade", "Upgrade": "websocket"}
        upgrade |= {"Sec-WebSocket-Version": 13, "Sec-WebSocket-Key": "A" * 22 + "=="}
        lines = [f"GET {path} HTTP/1.1", *(f"{name}: {value}" for name, value in (upgrade | headers).items())]
        self.sock.sendall("\r\n".join([*lines, "", ""]).encode())
        self._input = self.sock.makefile("rb")
        self.status = int(self._input.readline().split()[1])
        while self._input.readline().strip():
            pass
        self.sock.settimeout(None)
        self.close_code = None
        self.stdout = iter(self.receive, None)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._input.close()
        self.sock.close()

    def send(self, data, kind=TEXT):
        size = bytes([0x80 | len(data)]) if len(data) < 126 else struct.pack("!BQ", 0xFF, len(data))
        self.sock.sendall(bytes([0x80 | kind]) + size + bytes(4) + data)  # a mask of zeros changes nothing

    def receive(self):
        """None once the connection is closed."""
        fragments = []
        while head := self._input.read(2):
            size = int.from_bytes(self._input.read(2 if head[1] == 126 else 8)) if head[1] >= 126 else head[1]
            fragments.append(self._input.read(size))
            if head[0] & 0xF != (0 if fragments[1:] else TEXT):
                self.close_code = int.from_bytes(fragments[-1][:2])
                break
            if head[0] & 0x80:
                return b"".join(fragments)
        self.__exit__()
        return None


class WebSocketApp(App):
    def write(self, line):
        self.process.send(line)

    def send(self, **message):
        self.write(json.dumps(message, indent=1).encode())

    def close(self):
        self.process.send(struct.pack("!H", 1000), CLOSE)
        self.reader.join(PATIENCE)
