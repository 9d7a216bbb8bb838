"""Getting past an older daemon that refuses every newer client for as long as any other client is connected.

A daemon whose hello has `makes_way` decides that by itself, and needs none of this. For the others, the client finds
out whether a turn is running, and if none is, asks the daemon to stop. An upgrade may have replaced the daemon's files,
so that it can no longer load what it had not yet used.
"""

import _socket
import json
import select
import sqlite3
import time
import tomllib
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from moorage.client import launch
from moorage.client.conversation import conversing
from moorage.client.waiting import PATIENCE, DaemonWatch
from moorage.domain.errors import MoorageError

_POLL = 0.01
_LAST_TURN_EVENTS = """
    SELECT (
        SELECT json_extract(CAST(body AS TEXT), '$.type') AS type FROM events
        WHERE thread = threads.id AND type IN ('turn_started', 'turn_ended') ORDER BY seq DESC LIMIT 1
    ) FROM threads WHERE owner LIKE ?
"""


class OlderDaemon:
    """The daemon that sent `hello`. Its methods raise OSError if it has gone, or another has taken its place."""

    def __init__(self, home: str, hello: dict[str, Any], watch: DaemonWatch) -> None:
        self._home, self._hello, self._watch = home, hello, watch

    def serve_as_it_is(self, introduction: bytes) -> _socket.socket | None:
        """Connects a command that starts no daemon, under the daemon's own version. Returns None if it is past use."""
        if (trial := self._open_app_server({})) is None:
            return None
        try:
            with closing(trial), conversing(trial, "moorage-upgrade") as conversation:
                conversation.call("moorage/status", {})
        except MoorageError:
            return None
        return self._open_app_server(json.loads(introduction))

    def stop_if_idle(self) -> bool:
        """Stops the daemon and waits for its end, unless it has a turn or remote clients. Returns whether it did."""
        record = launch.read_record(self._home)
        if "listen" in record or self._has_turns():
            return False
        # `give-way` looks once more, and would wait for a turn that has just begun. `daemon run` refuses it.
        if not self._is_granted("give-way"):
            self._is_granted("stop")
        deadline = time.monotonic() + PATIENCE
        while launch.is_running(self._home) and launch.read_record(self._home) in ({}, record):
            if time.monotonic() > deadline:
                return False
            self._watch.look()
            time.sleep(_POLL)
        return True

    def _has_turns(self) -> bool:
        if (sock := self._open_app_server({})) is None:
            return self._has_stored_turns()  # it has never served the app-server, so no thread is ephemeral
        try:
            with closing(sock), conversing(sock, "moorage-upgrade") as conversation:
                call = conversation.call
                threads = (call("thread/read", {"threadId": each}) for each in call("thread/loaded/list", {})["data"])
                return any(each["thread"]["status"]["type"] == "active" for each in threads)
        except MoorageError:
            return True

    def _has_stored_turns(self) -> bool:
        """Reads from the store whether a thread of the daemon's has an open turn. In doubt, it has."""
        home = Path(self._home)
        try:
            with suppress(FileNotFoundError), (home / "config.toml").open("rb") as config:
                if tomllib.load(config).get("store", "sqlite") != "sqlite":
                    return True
            with closing(sqlite3.connect(f"{(home / 'threads.db').as_uri()}?mode=ro", uri=True)) as store:
                return ("turn_started",) in store.execute(_LAST_TURN_EVENTS, [f"{self._hello['pid']}-%"]).fetchall()
        except (OSError, ValueError, sqlite3.Error):
            return True

    def _open_app_server(self, fields: dict[str, Any]) -> _socket.socket | None:
        """Returns a connection to the app-server, or None if the daemon cannot load that."""
        sock = self._introduce({"cwd": "/", "is_urgent": True} | fields | {"purpose": "app-server"})
        self._is_granted("look")  # it takes clients in turn, and never answers one whose front has failed to load
        (poller := select.poll()).register(sock, select.POLLIN)
        if not poller.poll(0):
            sock.close()
            return None
        if self._watch.read_line(sock) != b"#ready":
            sock.close()
            raise ConnectionError
        return sock

    def _is_granted(self, purpose: str) -> bool:
        with closing(self._introduce({"purpose": purpose})) as sock:
            if not (reply := self._watch.read_line(sock)):
                raise ConnectionError
        return reply == b"#ready"

    def _introduce(self, fields: dict[str, Any]) -> _socket.socket:
        sock = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
        try:
            self._watch.connect(sock, self._home)
            word, _, hello = self._watch.read_line(sock).partition(b" ")
            if word != b"#hello" or json.loads(hello) != self._hello:
                raise ConnectionError
            self._watch.send(sock, json.dumps(fields | {"version": self._hello["version"]}).encode() + b"\n")
        except BaseException:
            sock.close()
            raise
        return sock
