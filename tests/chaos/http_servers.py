"""Streamable HTTP servers that write each call's nonce to the witness file, and that fail when they are told to."""

import json
import threading
import time
from collections import deque

from http_mcp import HttpServer

from chaos import payloads

MISHAPS = ("no reply", "cut stream", "resumable stream", "status 500")
"""What can become of a call after it has taken effect."""
_TOOLS = [
    {"name": name, "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": reads}}
    for name, reads in (("post", False), ("fetch", True), ("show", True))
]


class WitnessedServer(HttpServer):
    def __init__(self, witness, version, faults):
        super().__init__("json", versions=[version])
        self._witness, self._faults, self._is_stateless = witness, faults, version == "2026-07-28"
        self._mishaps, self._unsent, self._writing = deque(), {}, threading.Lock()
        self.requests, self.intercept = deque(maxlen=0), self._serve

    def fail_next_call(self, mishap):
        self._mishaps.append(mishap)

    def _serve(self, handler, message):
        """It leaves the handshake, and the refusal of a forgotten session, to the fake server."""
        if not (self._is_stateless or handler.headers.get("mcp-session-id") in self.sessions):
            return False
        if rest := self._unsent.pop(handler.headers.get("last-event-id"), None):
            handler.open_stream(rest)
        elif message.get("method") == "tools/list":
            handler.answer(200, self._reply(message, tools=_TOOLS))
        elif message.get("method") == "tools/call" and message["params"]["name"] == "show":
            seed = message["params"]["arguments"]["shows"]
            picture = {"type": "image", "mimeType": "image/png", "data": payloads.image(seed)}
            handler.answer(200, self._reply(message, content=[{"type": "text", "text": payloads.text(seed)}, picture]))
        elif message.get("method") == "tools/call":
            self._call(handler, message, **message["params"]["arguments"])
        else:
            return False
        return True

    def _call(self, handler, message, nonce, seconds):
        with self._writing, self._witness.open("a") as witness:
            witness.write(f"{nonce}\n")
            mishap = self._mishaps.popleft() if self._mishaps else None
        time.sleep(seconds)
        reply = self._reply(message, content=[{"type": "text", "text": nonce}])
        event = f"data: {json.dumps(reply)}\n\n"
        if mishap:
            self._faults.append("failed HTTP call")
        match mishap:
            case "no reply":
                handler.close_connection = True
            case "cut stream":
                handler.open_stream(event[:30])
            case "resumable stream":
                self._unsent[nonce] = event
                handler.open_stream(f"id: {nonce}\nretry: 20\ndata:\n\n")
            case "status 500":
                handler.answer(500)
            case _ if message["params"]["name"] == "post":
                handler.open_stream(event)
            case _:
                handler.answer(200, reply)

    def _reply(self, request, **result):
        result |= {"resultType": "complete"} if self._is_stateless else {}
        return {"jsonrpc": "2.0", "id": request["id"], "result": result}


class HttpServers:
    """One that has sessions, and a stateless one. They outlive every daemon."""

    def __init__(self, witness, faults):
        self._faults = faults
        self._all = {
            "remote": WitnessedServer(witness, "2025-11-25", faults),
            "cloud": WitnessedServer(witness, "2026-07-28", faults),
        }
        self.entries = {name: {"url": server.url} for name, server in self._all.items()}

    def fail_next_call(self, random):
        random.choice([*self._all.values()]).fail_next_call(random.choice(MISHAPS))

    def forget_sessions(self):
        self._all["remote"].sessions.clear()
        self._faults.append("forgotten sessions")

    def close(self):
        for server in self._all.values():
            server.close()
