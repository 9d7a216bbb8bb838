"""Who may use the hub over HTTP, at which port, and with whose environment."""

import hmac
import logging
import os
from contextlib import suppress
from pathlib import Path

import msgspec

from moorage.config.jsonc import saved_json
from moorage.domain.errors import DaemonError
from moorage.domain.settings import ClientContext
from moorage.files.atomic import write_atomically

FILE = "hub.json"

log = logging.getLogger(__name__)


class _Stored(msgspec.Struct):
    port: int = 0
    token: str = ""


class HubAccess:
    """Keeps the hub's token and port in hub.json, so that its address outlasts the daemon."""

    def __init__(self, home: Path) -> None:
        self._path = home / FILE
        try:
            self._stored = msgspec.json.decode(saved_json(self._path.read_bytes()), type=_Stored, strict=False)
        except (OSError, ValueError):
            self._stored = _Stored()
        self.context: ClientContext | None = None

    @property
    def wanted_port(self) -> int:
        """The port at which agents will look for the daemon, or 0 if none was told."""
        return self._stored.port if self._stored.token and 0 < self._stored.port < 1 << 16 else 0

    def settle_on(self, port: int) -> None:
        """Records the port. A new one voids the token, since agents send that to whoever has taken the former port."""
        if port != self._stored.port:
            if self._stored.token:
                log.warning("the hub's port %d is taken; run `moorage hub --url` for the new one", self._stored.port)
                with suppress(OSError):
                    self._path.unlink()
            self._stored = _Stored(port)

    def token(self, *, is_new: bool) -> str:
        """Gives the token, or makes one. Raises DaemonError if that cannot be saved, since it would not last."""
        if is_new or not self._stored.token:
            stored = _Stored(self._stored.port, os.urandom(32).hex())
            try:
                write_atomically(self._path, msgspec.json.encode(stored))
            except OSError as error:
                raise DaemonError(f"Cannot write {self._path}: {error.strerror}. Make it writable.") from None
            self._stored = stored
        return self._stored.token

    def admits(self, authorization: str) -> bool:
        scheme, _, given = authorization.partition(" ")
        is_right = hmac.compare_digest(given.strip().encode(errors="replace"), self._stored.token.encode())
        return is_right and bool(self._stored.token) and scheme.lower() == "bearer"
