"""`moorage daemon run --listen` on loopback, and certificates for it."""

import http.client
import ssl
import subprocess
from contextlib import closing
from urllib.parse import urlsplit

from harness import PATIENCE
from websocket_wire import WebSocket, WebSocketApp

TOKEN = "a+team/token=="


def certificate(directory, name):
    """It signs itself, and so is also its own authority."""
    command = f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name}"
    command += " -addext basicConstraints=critical,CA:FALSE"
    command += f" -addext subjectAltName=DNS:localhost,IP:127.0.0.1 -keyout {name}.key -out {name}.pem"
    subprocess.run(command.split(), cwd=directory, check=True, capture_output=True)
    return str(directory / f"{name}.pem"), str(directory / f"{name}.key")


class Served:
    def __init__(self, world, *arguments, address="127.0.0.1:0", tls=True, **options):
        (world.home / "token").write_text(f"\ufeff{TOKEN}\r\n")
        self.tls = None
        if tls:
            self.certificate, key = certificate(world.root, "server")
            self.tls = ssl.create_default_context(cafile=self.certificate)
            arguments = (*arguments, "--tls-cert", self.certificate, "--tls-key", key)
        arguments = ("--listen", address, "--token-file", "../home/token", *arguments)
        self.process = world.start("daemon", "run", *arguments, **{"cwd": world.outside} | options)

    def wait(self):
        said = ""
        while "listening on: " not in said:
            said += (line := self.process.stderr.readline().decode())
            assert line, said
        self.url = said.split()[-1]
        self.port = urlsplit(self.url).port
        return self

    def get(self, path, token=None, **headers):
        if self.tls:
            connection = http.client.HTTPSConnection("127.0.0.1", self.port, timeout=PATIENCE, context=self.tls)
        else:
            connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)
        with closing(connection):
            connection.request("GET", path, headers=({"Authorization": f"Bearer {token}"} if token else {}) | headers)
            response = connection.getresponse()
            response.text = response.read().decode()
        return response

    def socket(self, path="/", token=TOKEN, **headers):
        return WebSocket(self.url, path, ({"Authorization": f"Bearer {token}"} if token else {}) | headers, self.tls)

    def app(self):
        app = WebSocketApp(self.socket())
        app.call("initialize", clientInfo={"name": "test", "version": "1"})
        return app
