"""The daemon's end of a local client's socket.

Besides the front's own frames, the daemon sends control lines, which start with `#`:

    #hello {"version", "pid", "mount_namespace"}    first; the client answers with one line, its Introduction
    #ready | #restart | #refused MESSAGE            the reply to that
    #keep KEY FRAME | #keep KEY                     hold this frame for the next daemon, or drop it
    #then KEY FRAME                                 the same, from the moment the next frame is passed on
    #lost FRAME                                     send this reply if the daemon dies before it has sent another
    #bye                                            the daemon is stopping on purpose
    #link URL                                       for the purpose `web`, the reply to the client's next line
    #hub URL TOKEN | #refused MESSAGE               the same for `stay`, whose next line is `hub` or `new-token`
    #left COUNT | #refused MESSAGE                  the same for `drain`: how many threads are still to be handed over

Versions differ on either side of an upgrade, so all up to `#ready`, and `#left`, must stay as it is.
"""

from __future__ import annotations

import asyncio
import json
import os
import re
import socket
import struct
import sys
from contextlib import suppress
from typing import TYPE_CHECKING

import msgspec

from moorage import __version__
from moorage.config.layers import parse_override
from moorage.config.servers.hub_entries import HubCall
from moorage.domain.errors import DaemonError
from moorage.domain.settings import ClientContext
from moorage.home import mount_namespace
from moorage.rpc.lines import LineSplitter
from moorage.runtime.streams import HIGH_WATER, Reader, Writer, is_among_the_last

if TYPE_CHECKING:
    from moorage.daemon.service import Service
    from moorage.fronts.acp.editor import Editor
    from moorage.fronts.appserver.session import AppServerConnection
    from moorage.fronts.codex_mcp.session import McpConnection
    from moorage.fronts.hub.session import HubConnection

INTRODUCTION_SECONDS = 30

_FRONTS = ("app-server", "mcp-server", "acp", "hub")


class Introduction(msgspec.Struct):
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


class Connection:
    def __init__(self, service: Service, sock: socket.socket) -> None:
        self._service = service
        self._loop = asyncio.get_running_loop()
        self._session: AppServerConnection | McpConnection | HubConnection | Editor | None = None
        self._lender: ClientContext | None = None
        self._has_lent_to_hub = self._is_draining = False
        self._unsent: list[bytes] = []
        self._is_closed = False
        self._pid, uid = _peer(sock)
        self._writer = Writer(twin := os.dup(sock.fileno()), self.close)
        self.is_among_the_last = is_among_the_last(twin)
        self._reader = Reader(sock.detach(), LineSplitter(self._on_line, self._on_overlong).feed, self.close)
        self._patience = self._loop.call_later(INTRODUCTION_SECONDS, self.close)
        if uid == os.geteuid():
            hello = {"version": __version__, "pid": os.getpid(), "mount_namespace": mount_namespace()}
            self.send(b"#hello " + json.dumps(hello).encode())
        else:
            self.refuse("This daemon belongs to another user. Set MOORAGE_HOME to a directory of your own.")

    @property
    def is_client(self) -> bool:
        return self._session is not None

    def send(self, frame: bytes) -> None:
        """Frames of one round of the loop leave in one write."""
        if not self._unsent:
            self._loop.call_soon(self._flush)
        self._unsent.append(frame)

    def keep(self, key: str, frame: bytes | None) -> None:
        self.send(b"#keep %s %s" % (key.encode(), frame or b""))

    def keep_with_next(self, key: str, frame: bytes) -> None:
        self.send(b"#then %s %s" % (key.encode(), frame))

    def keep_reply(self, frame: bytes) -> None:
        self.send(b"#lost " + frame)

    async def drained(self) -> None:
        await self._writer.drained()

    async def say_goodbye(self, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                if self._session:
                    await self._session.tasks.wait(seconds)
                    self.send(b"#bye")
                self._flush()
                await self._writer.drained(0)
        self.close()

    def close(self) -> None:
        if not self._is_closed:
            self._is_closed = True
            self._patience.cancel()
            self._flush()
            self._reader.close()
            self._writer.close()
            if self._session:
                self._session.close()
            self._service.forget(self)

    def _flush(self) -> None:
        if self._unsent:
            frames, self._unsent = self._unsent, []
            if len(frames[0]) > HIGH_WATER:  # not worth a copy
                self._writer.write(frames[0])
                frames[0] = b""
            self._writer.write(b"\n".join([*frames, b""]))

    def _on_line(self, line: bytes) -> None:
        if self._session:
            self._session.peer.receive(line)
        elif self._lender and self._service.link_for:
            self.send(b"#link " + self._service.link_for(self._lender).encode())
        elif self._is_draining and self._service.node:
            self.send(b"#left %d" % self._service.node.drain())
        elif self._has_lent_to_hub and self._service.hub_address:
            try:
                self.send(b"#hub " + self._service.hub_address(line == b"new-token").encode())
            except DaemonError as error:
                self.refuse(str(error))
        elif not self._is_closed and not self._patience.cancelled():
            self._patience.cancel()
            try:
                # The standard parser, since it keeps the escapes that stand for bytes that are not UTF-8.
                self._welcome(msgspec.convert(json.loads(line), Introduction))
            except (ValueError, RecursionError):
                self.refuse("This socket is for moorage's own commands. Run `moorage app-server`.")

    def _on_overlong(self, head: bytes, tail: bytes) -> None:
        if self._session:
            self._session.peer.receive_overlong(head, tail)
        else:
            self.close()

    def _welcome(self, client: Introduction) -> None:
        service = self._service
        if client.purpose == "stop":
            service.stop_wanted.set()
        elif client.purpose == "give-way":
            if not service.give_way:
                self.refuse("Another `moorage daemon run` is using this home. Run `moorage daemon stop` first.")
                return
            service.give_way()
        elif client.purpose == "drain":
            if not service.node:
                self.refuse("Only a node on Postgres can hand its threads over. Run `moorage daemon stop` instead.")
                return
            self._is_draining = True
        elif client.version != __version__ and client.purpose != "look" and not self._meet_other_version(client):
            return
        elif not client.is_urgent and client.purpose != "look" and (why_not := service.admit(self)):
            self.refuse(why_not)
            return
        elif client.purpose == "hub":
            from moorage.fronts.hub import session as hub

            self._session = hub.HubConnection(service.host, client.context(), self, client.hub, self._pid)
        elif client.purpose == "stay":
            service.stays_when_idle = self._has_lent_to_hub = True
            service.lend_to_hub(client.context())
        elif client.purpose == "web":
            self._lender = client.context()
        elif client.purpose in ("app-server", "mcp-server", "acp"):
            context = client.context()
            if client.purpose == "app-server":
                from moorage.fronts.appserver.methods.table import METHODS
                from moorage.fronts.appserver.session import AppServerConnection

                self._session = AppServerConnection(service.host, context, self, METHODS)
            elif client.purpose == "acp":
                from moorage.fronts.acp import editor, methods

                self._session = editor.Editor(service.host, context, self, methods.METHODS)
            else:
                from moorage.fronts.codex_mcp import session as codex_mcp

                self._session = codex_mcp.McpConnection(service.host, context, self)
        self.send(b"#ready")

    def _meet_other_version(self, client: Introduction) -> bool:
        """Returns whether a client of another version is served. If it is not, it is refused or gets a new daemon.

        An older relay is served: it has outlived an upgrade, only carries frames, and could start no other daemon than
        this one. A hub's relay of any version is served too, unless the daemon is free to make way for it.
        """
        if client.purpose in _FRONTS and _release(client.version) < _release(__version__):
            return True
        service = self._service
        is_needed = service.serves_remote_clients or service.host.is_working
        if client.may_restart and not is_needed and not any(c.is_client for c in service.connections):
            self.send(b"#restart")
            service.stop_wanted.set()
        elif client.purpose == "hub":
            return True
        else:
            self.refuse(
                f"The running daemon is moorage {__version__}, and this command is {client.version}. "
                "Run `moorage daemon stop` when its work is done, or add --no-daemon."
            )
        return False

    def refuse(self, message: str) -> None:
        self._reader.close()
        self.send(b"#refused " + message.encode(errors="replace"))
        self._loop.call_soon(self.close)


def _release(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d{1,9}", version)]


def _peer(sock: socket.socket) -> tuple[int | None, int]:
    """Its pid, where the system tells, and its uid."""
    if sys.platform == "linux":
        pid, uid, _ = struct.unpack("iII", sock.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
        return pid or None, uid
    sol_local, local_peercred, xucred_size = 0, 1, 76
    return None, int(struct.unpack_from("II", sock.getsockopt(sol_local, local_peercred, xucred_size))[1])
