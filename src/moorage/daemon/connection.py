"""The daemon's end of a local client's socket.

Besides the front's own frames, the daemon sends control lines, which start with `#`:

    #hello {"version", "pid", "mount_namespace",    first; the client answers with one line, its Introduction
            "makes_way"}                            see `client/upgrade.py`
    #ready | #restart | #refused MESSAGE            the reply to that
    #keep KEY FRAME | #keep KEY                     hold this frame for the next daemon, or drop it
    #then KEY FRAME                                 the same, from the moment the next frame is passed on
    #lost FRAME                                     send this reply if the daemon dies before it has sent another
    #bye                                            the daemon is stopping on purpose
    #link URL                                       for the purpose `web`, the reply to the client's next line
    #hub URL TOKEN | #refused MESSAGE               the same for `stay`, whose next line is `hub` or `new-token`
    #left COUNT | #refused MESSAGE                  the same for `drain`: how many threads are still to be handed over

Versions differ on either side of an upgrade, so these lines must stay as they are, and so must the first words of a
refusal for the version.
"""

from __future__ import annotations

import asyncio
import json
import os
import socket
import struct
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

import msgspec

from moorage import __version__
from moorage.config.layers import parse_override
from moorage.config.servers.hub_entries import HubCall
from moorage.daemon.service import Service
from moorage.domain.errors import DaemonError
from moorage.domain.settings import ClientContext
from moorage.domain.versions import is_newer
from moorage.home import mount_namespace
from moorage.rpc.channel import LongJson
from moorage.rpc.intake import Intake
from moorage.rpc.peer import Peer
from moorage.runtime.streams import HIGH_WATER, OUT_OF_DESCRIPTORS, Writer, is_among_the_last

if TYPE_CHECKING:
    from moorage.daemon.http.app import HttpApp
    from moorage.fronts.acp.editor import Editor
    from moorage.fronts.appserver.connection import AppServerConnection
    from moorage.fronts.codex_mcp.connection import McpConnection
    from moorage.fronts.hub.connection import HubConnection

    Front = AppServerConnection | McpConnection | HubConnection | Editor

INTRODUCTION_SECONDS = 30
SPARE_CONNECTIONS = 64

_FEW = 8
_LONGEST_INTRODUCTION = 8 << 20
_FAREWELL_SECONDS = 1
_FRONTS = ("app-server", "mcp-server", "acp", "hub")
_RESTART_SERVICE = "It serves remote clients, so restart it with the new version, or add --no-daemon."
_RETRY_WHEN_IDLE = (
    "It makes way once its turns and calls have ended, and the background commands that `moorage ps` lists. "
    "Try again then, or add --no-daemon."
)


class Introduction(msgspec.Struct):
    """A client's first line: its version, what it has come for, and its environment."""

    version: str
    purpose: str = ""
    """The name of a front, or one of: drain, give-way, look, stay, stop, web."""
    may_restart: bool = False
    is_urgent: bool = False
    """It is let in though the daemon is full."""
    cwd: str = ""
    env: dict[str, str] = {}
    umask: int = 0o022
    profile: str | None = None
    overrides: list[str] = []
    hub: HubCall = HubCall()

    def context(self) -> ClientContext:
        overrides = tuple(map(parse_override, self.overrides))
        return ClientContext(
            cwd=self.cwd, env=self.env, umask=self.umask & 0o777, profile=self.profile, overrides=overrides
        )


class LocalClients:
    """The connections to a service's socket, and the limit on their number."""

    def __init__(
        self,
        service: Service,
        http: HttpApp | None = None,
        on_gone: Callable[[], None] = lambda: None,
        give_way: Callable[[], None] | None = None,
    ) -> None:
        """Only a daemon has `http`. Only one that a client started has `give_way`, which stops it between turns."""
        self.service, self.http, self._on_gone, self.give_way = service, http, on_gone, give_way
        self.connections: set[LocalConnection] = set()
        self._newcomers: dict[LocalConnection, None] = {}
        """Those that do not count towards the limit, the oldest first: not yet introduced, or let in past it."""

    def accept(self, sock: socket.socket) -> None:
        self.connections.add(connection := LocalConnection(self, sock))
        self._newcomers[connection] = None
        is_crowded = len(self._newcomers) > SPARE_CONNECTIONS and (
            len(self.connections) > self.service.limits().max_connections + SPARE_CONNECTIONS
        )
        if is_crowded or (connection.is_among_the_last and len(self._newcomers) > _FEW):
            oldest = next(iter(self._newcomers))
            del self._newcomers[oldest]
            oldest.refuse("Too many clients are connecting at once. Try again.")

    def admit(self, connection: LocalConnection) -> str | None:
        """Counts a connection towards the limit, or else says why there is no room."""
        admitted = len(self.connections) - len(self._newcomers)
        if admitted and admitted >= (limit := self.service.limits().max_connections):
            return (
                f"The daemon has reached its limit of {limit} clients. "
                "Close some, or raise max_connections in config.toml."
            )
        if connection.is_among_the_last:
            return f"{OUT_OF_DESCRIPTORS}."
        self._newcomers.pop(connection, None)
        return None

    def forget(self, connection: LocalConnection) -> None:
        self.connections.discard(connection)
        self._newcomers.pop(connection, None)
        self._on_gone()

    async def say_goodbye(self) -> None:
        """Closes every connection. Close the host first, so that clients still hear how their turns ended."""
        if farewells := [asyncio.ensure_future(each.say_goodbye(_FAREWELL_SECONDS)) for each in self.connections]:
            await asyncio.wait(farewells)


class LocalConnection:
    """One local client's socket: it takes the introduction, and is then the channel of that client's front."""

    def __init__(self, clients: LocalClients, sock: socket.socket) -> None:
        self._clients = clients
        self._loop = asyncio.get_running_loop()
        self._front: Front | None = None
        self._answer: Callable[[bytes], None] | None = None
        """Replies to each further line of a client whose purpose is not a front."""
        self._unsent: list[bytes] = []
        self._is_closed = False
        self._pid, uid = _peer(sock)
        self._writer = Writer(twin := os.dup(sock.fileno()), self.close)
        self.is_among_the_last = is_among_the_last(twin)
        self._intake = Intake(sock.detach(), self._on_line, self._on_heavy, self._on_overlong, self.close)
        self._introduction_timer = self._loop.call_later(INTRODUCTION_SECONDS, self.close)
        if uid == os.geteuid():
            hello = {"version": __version__, "pid": os.getpid(), "mount_namespace": mount_namespace()}
            self.send(b"#hello " + json.dumps(hello | {"makes_way": True}).encode())
        else:
            self.refuse("This daemon belongs to another user. Set MOORAGE_HOME to a directory of your own.")

    @property
    def is_busy(self) -> bool:
        """Whether a request is under way. Those of MCP's clients are turns or calls, which the service knows of."""
        return self._front is not None and isinstance(self._front.peer, Peer) and self._front.peer.is_serving

    def send(self, frame: bytes) -> None:
        """Queues a frame. The frames of one round of the loop leave in one write, unless they are long."""
        if not self._unsent:
            self._loop.call_soon(self._flush)
        self._unsent.append(frame)

    def send_long(self, frame: LongJson) -> None:
        self._flush()
        if frame.is_held:
            for piece in frame.pieces:
                self._writer.write(piece)
        else:
            self._writer.write_pieces(frame.pieces, frame.size)
        self._writer.write(b"\n")

    def keep(self, key: str, frame: bytes | None) -> None:
        self.send(b"#keep %s %s" % (key.encode(), frame or b""))

    def keep_with_next(self, key: str, frame: bytes) -> None:
        self.send(b"#then %s %s" % (key.encode(), frame))

    def keep_reply(self, frame: bytes) -> None:
        self.send(b"#lost " + frame)

    async def drained(self) -> None:
        if sum(map(len, self._unsent)) > HIGH_WATER:
            self._flush()
            await asyncio.sleep(0)  # with a quick reader, the writer would never make its caller wait
        await self._writer.drained()

    async def say_goodbye(self, seconds: float) -> None:
        """Gives the front a moment to send what it has, says `#bye`, and closes."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                if self._front:
                    await self._front.tasks.wait(seconds)
                    self.send(b"#bye")
                self._flush()
                await self._writer.drained(0)
        self.close()

    def close(self) -> None:
        if not self._is_closed:
            self._is_closed = True
            self._introduction_timer.cancel()
            self._flush()
            self._intake.close()
            self._writer.close()
            if self._front:
                self._front.close()
            self._clients.forget(self)

    def _flush(self) -> None:
        if self._unsent:
            frames, self._unsent = self._unsent, []
            try:
                joined = b"\n".join([*frames, b""]) if sum(map(len, frames)) <= HIGH_WATER else None
            except MemoryError:
                joined = None
            for piece in [joined] if joined else (piece for frame in frames for piece in (frame, b"\n")):
                self._writer.write(piece)

    def _on_line(self, line: bytes) -> None:
        if self._front:
            self._front.peer.receive(line)
        elif self._answer:
            self._answer(line)
        elif not self._is_closed and not self._introduction_timer.cancelled():
            self._introduction_timer.cancel()
            try:
                # The standard parser, since it keeps the escapes that stand for bytes that are not UTF-8.
                self._welcome(msgspec.convert(json.loads(line), Introduction))
            except (ValueError, RecursionError):
                self.refuse("This socket is for moorage's own commands. Run `moorage app-server`.")

    async def _on_heavy(self, chunks: list[bytes]) -> None:
        if self._front:
            await self._front.peer.receive_heavy(chunks)
        elif sum(map(len, chunks)) <= _LONGEST_INTRODUCTION:
            self._on_line(b"".join(chunks))
        else:
            self.close()

    def _on_overlong(self, head: bytes, tail: bytes, lacks_memory: bool) -> None:
        if self._front:
            self._front.peer.receive_overlong(head, tail, lacks_memory)
        else:
            self.close()

    def _welcome(self, client: Introduction) -> None:
        """Does what a client has come for and tells it `#ready`, or else turns it away."""
        service, http = self._clients.service, self._clients.http
        if client.purpose == "stop":
            service.stop_wanted.set()
        elif client.purpose == "give-way":
            if not self._clients.give_way:
                self.refuse("Another `moorage daemon run` is using this home. Run `moorage daemon stop` first.")
                return
            self._clients.give_way()
        elif client.purpose == "drain":
            if (node := service.node) is None:
                self.refuse("Only a node on Postgres can hand its threads over. Run `moorage daemon stop` instead.")
                return
            self._answer = lambda _: self.send(b"#left %d" % node.drain())
        elif client.purpose != "look" and not self._let_in(client):
            return
        elif client.purpose in _FRONTS:
            self._front = self._open_front(client)
        elif client.purpose == "stay" and http:
            service.stays_when_idle = True
            http.set_hub_context(client.context())
            self._answer = partial(self._tell_hub_address, http)
        elif client.purpose == "web" and http:
            context = client.context()
            self._answer = lambda _: self.send(b"#link " + http.link_for(context).encode())
        self.send(b"#ready")

    def _let_in(self, client: Introduction) -> bool:
        """Checks the client's version, and that there is room. A client that is not let in has been told so."""
        if client.version != __version__ and not self._meet_other_version(client):
            return False
        if not client.is_urgent and (why_not := self._clients.admit(self)):
            self.refuse(why_not)
            return False
        return True

    def _open_front(self, client: Introduction) -> Front:
        """Makes the connection of the client's front. A front is imported only once a client asks for it."""
        host, context = self._clients.service.host, client.context()
        if client.purpose == "hub":
            from moorage.fronts.hub.connection import HubConnection

            return HubConnection(host, context, self, client.hub, self._pid)
        if client.purpose == "app-server":
            from moorage.fronts.appserver.connection import AppServerConnection
            from moorage.fronts.appserver.methods.table import METHODS

            return AppServerConnection(host, context, self, METHODS)
        if client.purpose == "acp":
            from moorage.fronts.acp import editor, methods

            return editor.Editor(host, context, self, methods.METHODS)
        from moorage.fronts.codex_mcp.connection import McpConnection

        return McpConnection(host, context, self)

    def _tell_hub_address(self, http: HttpApp, line: bytes) -> None:
        try:
            self.send(b"#hub " + http.hub_address(line == b"new-token").encode())
        except DaemonError as error:
            self.refuse(str(error))

    def _meet_other_version(self, client: Introduction) -> bool:
        """Returns whether a client of another version is served. If it is not, it is refused or gets a new daemon.

        Only a newer client replaces the daemon, so two versions never take turns, and only while nothing would be cut
        short. The other clients' relays go on with the next daemon. A hub's relay carries only MCP, so it is served
        rather than refused.
        """
        if not (client.may_restart and is_newer(client.version, __version__)):
            return True
        service, others = self._clients.service, self._clients.connections - {self}
        if not (service.is_needed or any(each.is_busy for each in others)):
            for each in others:
                if each._front:
                    each._intake.close()  # no turn may begin now
            self.send(b"#restart")
            service.stop_wanted.set()
        elif client.purpose == "hub":
            return True
        else:
            self.refuse(
                f"The running daemon is moorage {__version__}, and this command is {client.version}. "
                + (_RESTART_SERVICE if service.serves_remote_clients else _RETRY_WHEN_IDLE)
            )
        return False

    def refuse(self, message: str) -> None:
        self._intake.close()
        self.send(b"#refused " + message.encode(errors="replace"))
        self._loop.call_soon(self.close)


def _peer(sock: socket.socket) -> tuple[int | None, int]:
    """Gives the pid of a socket's other end, where the system tells, and its uid."""
    if sys.platform == "linux":
        pid, uid, _ = struct.unpack("iII", sock.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
        return pid or None, uid
    sol_local, local_peercred, xucred_size = 0, 1, 76
    return None, int(struct.unpack_from("II", sock.getsockopt(sol_local, local_peercred, xucred_size))[1])
