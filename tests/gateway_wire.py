"""A viewer of the gateway."""

from contextlib import suppress
from uuid import uuid4

from websocket_wire import WebSocket, WebSocketApp

from moorage.testing import script


def connect(world, **headers):
    daemon = world.daemon()
    usual = {"Host": daemon["url"].removeprefix("http://"), "Authorization": f"Bearer {daemon['token']}"}
    return WebSocket(daemon["url"], "/gateway", usual | headers)


def editors(server, name="notes", **env):
    """A fake server as an editor supplies it."""
    pairs = [{"name": key, "value": value} for key, value in (server["env"] | env).items()]
    return {"name": name, "command": server["command"], "args": server["args"], "env": pairs}


class Viewer(WebSocketApp):
    def __init__(self, world, **headers):
        assert world.run("daemon", "start").returncode == 0
        self._world = world
        super().__init__(connect(world, **headers))

    def _read(self):
        with suppress(OSError):  # the daemon was killed
            super()._read()

    def create(self, request_id="one", **params):
        return self.call("session.create", request_id=request_id, cwd=str(self._world.workspace), **params)[
            "session_id"
        ]

    def submit(self, session, *steps):
        return self.call("prompt.submit", session_id=session, input_id=uuid4().hex, text=script(*steps))

    def event(self, kind, **fields):
        return self.take("event", type=kind, **fields)["params"]

    def run(self, session, *steps):
        admission = self.submit(session, *steps)["admission_id"]
        return self.event("message.complete", admission_id=admission)["payload"]

    def snapshot(self, session):
        return self.call("session.resume", session_id=session)

    def fenced(self, session, operation, **payload):
        now = self.snapshot(session)
        fences = {"expected_revision": now["revision"], "expected_generation": now["execution_generation"]}
        return {"session_id": session, "request_id": uuid4().hex, "operation": operation, "payload": payload, **fences}

    def mutate(self, session, operation, **payload):
        return self.call("session.mutate", **self.fenced(session, operation, **payload))

    def refusal(self, method, /, **params):
        request_id = self.begin(method, **params)
        return self.next(lambda message: message.get("id") == request_id)["error"]["data"]
