"""Messages between nodes, over LISTEN and NOTIFY. No table holds them.

Those of one node arrive in order. Any may be lost while either end reconnects; `on_connected` follows each gap.
"""

import asyncio
import logging
from base64 import b64decode, b64encode
from collections.abc import Callable
from contextlib import suppress

from moorage.domain.errors import StoreError
from moorage.store.postgres.database import FAILURES, Connection, Database
from moorage.store.postgres.lease import NodeLease

log = logging.getLogger(__name__)

MAX_BACKLOG = 256 << 20
_PIECE = 5952
"""In base64 and with its header, under the 8,000 bytes that a notification holds."""
_BYTES_A_SECOND = 4 << 20
_RETRY_SECONDS = 0.2
_SEND = "SELECT count(pg_notify(channel, payload)) FROM unnest($1::text[], $2::text[]) AS each(channel, payload)"


class Bus:
    """This node's line to the others, which is open only while the node has a lease."""

    def __init__(self, database: Database, lease: NodeLease, cluster_id: str) -> None:
        self._database, self._lease, self._cluster_id = database, lease, cluster_id
        self.on_message: Callable[[str, bytes], None] = lambda sender, message: None
        self.on_connected: Callable[[], None] = lambda: None
        self.backlog = 0
        self._id = ""
        """The lease under which it is connected."""
        self._outbox: list[tuple[str, bytes]] = []
        self._pieces: list[bytes] = []
        self._news, self._sent = asyncio.Event(), asyncio.Event()

    def send(self, node: str | None, message: bytes) -> None:
        """Queues a message for one node, or with None for all others."""
        if self._id and self._id == self._lease.id:
            self.backlog += len(message)
            if self.backlog <= MAX_BACKLOG:
                self._outbox.append((f"moorage_{node or self._cluster_id}", message))
            self._news.set()

    def check_lease(self) -> None:
        """Has the line opened anew if the node's lease has changed."""
        if self._id != self._lease.id:
            self._news.set()

    async def flushed(self, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while self.backlog:
                    self._sent.clear()
                    await self._sent.wait()

    async def run(self) -> None:
        """Keeps the line open and carries messages, until it is cancelled."""
        loop = asyncio.get_running_loop()
        silent_since, is_cause_logged = loop.time(), False
        while True:
            try:
                if self._lease.id:
                    await self._connect_and_carry(self._lease.id)
            except (StoreError, *FAILURES) as error:
                cause = str(error) or "no answer in time"
                if self._id:
                    log.warning("the line to the other nodes broke: %s", cause)
                elif not is_cause_logged:
                    log.warning("the line to the other nodes cannot be opened: %s", cause)
                    is_cause_logged = True
            finally:
                if self._id:  # it was open, so the next failure begins a new gap
                    is_cause_logged = False
                if self._id or not self._lease.id:
                    silent_since = loop.time()
                self._id, self._outbox, self._pieces, self.backlog = "", [], [], 0
                self._sent.set()
            if loop.time() - silent_since > self._lease.seconds:
                self._lease.lose("it cannot hear the other nodes")
            await asyncio.sleep(_RETRY_SECONDS)

    async def _connect_and_carry(self, own: str) -> None:
        connection = await self._database.connect()
        try:
            connection.add_termination_listener(lambda _: self._news.set())
            async with asyncio.timeout(self._lease.seconds):
                # PgBouncer would refuse this setting as a parameter of the connection.
                await connection.execute("SET synchronous_commit = off")
                for name in (own, self._cluster_id):
                    await connection.add_listener(f"moorage_{name}", self._receive)
            self._id = own
            self.on_connected()
            while own == self._lease.id and self.backlog <= MAX_BACKLOG:
                with suppress(TimeoutError):  # sending nothing then shows whether the line still works
                    async with asyncio.timeout(self._lease.seconds / 4):
                        await self._news.wait()
                self._news.clear()
                await self._send_all(connection)
        finally:
            connection.terminate()

    async def _send_all(self, connection: Connection) -> None:
        outbox, self._outbox = self._outbox, []
        channels: list[str] = []
        payloads, size = [], sum(len(message) for _, message in outbox)
        for channel, message in outbox:
            for start in range(0, len(message), _PIECE):
                # Numbered, since Postgres folds equal notifications of one transaction into one.
                head = f"{self._id} {len(channels)} {int(start + _PIECE >= len(message))}"
                channels.append(channel)
                payloads.append(f"{head} {b64encode(message[start : start + _PIECE]).decode()}")
        async with asyncio.timeout(self._lease.seconds / 2 + size / _BYTES_A_SECOND):
            await connection.execute(_SEND, channels, payloads)
        if self.backlog <= MAX_BACKLOG:
            self.backlog -= size
        self._sent.set()

    def _receive(self, connection: object, pid: int, channel: str, payload: object) -> None:
        """Joins the pieces of a message. The pieces of a message come in a row, since one transaction sent them."""
        sender, _, is_last, piece = str(payload).split(" ")
        if self._id and sender != self._id:
            self._pieces.append(b64decode(piece))
            if is_last == "1":
                message, self._pieces = b"".join(self._pieces), []
                self.on_message(sender, message)
