"""Who may use the web page: the codes of links, and the tokens that they buy. The disk sees only hashes of tokens."""

import hashlib
import hmac
import logging
import os
import time
from pathlib import Path

import msgspec

from moorage.config.jsonc import saved_json
from moorage.daemon.http.kept_link import KeptLink, kept
from moorage.domain.settings import ClientContext
from moorage.files.atomic import write_atomically

FILE = "pages.json"
CODE_SECONDS = 300
TOKEN_SECONDS = 7 * 86400
MOST = 64

log = logging.getLogger(__name__)


class _Stored(msgspec.Struct):
    port: int = 0
    expiries: dict[str, float] = {}
    """By the hash of the token."""
    links: dict[str, KeptLink] = {}
    """Likewise. A token that has none ends with its daemon, though its tab is still told so at the same port."""


class WebTokens:
    """Issues one-time codes, exchanges them for tokens, and knows whose environment each token stands for."""

    def __init__(self, home: Path) -> None:
        self._path = home / FILE
        try:
            self._stored = msgspec.json.decode(saved_json(self._path.read_bytes()), type=_Stored, strict=False)
        except (OSError, ValueError):
            self._stored = _Stored()
        self._codes: dict[str, tuple[float, ClientContext]] = {}
        self._contexts: dict[str, ClientContext] = {}

    @property
    def wanted_port(self) -> int:
        """The port at which pages will look for the daemon, or 0 if there are none."""
        return self._stored.port if self._unexpired() and 0 < self._stored.port < 1 << 16 else 0

    @property
    def has_unused_code(self) -> bool:
        return any(expiry > time.time() for expiry, _ in self._codes.values())

    def settle_on(self, port: int) -> None:
        """Records the port.

        A new one voids the tokens, since reloaded tabs may have given them to whoever has the old.
        """
        former, self._stored = self._stored, self._stored if port == self._stored.port else _Stored(port)
        if former.expiries and not self._stored.expiries:
            self._save()

    @property
    def clients(self) -> list[ClientContext]:
        """The clients whose links have been opened."""
        return list(self._contexts.values())

    def issue_code(self, client: ClientContext) -> str:
        code = os.urandom(16).hex()
        unused = [each for each in self._codes.items() if each[1][0] > time.time()]
        self._codes = dict([*unused, (_hash(code), (time.time() + CODE_SECONDS, client))][-MOST:])
        return code

    def redeem(self, code: str) -> tuple[str, ClientContext] | None:
        """Exchanges a code for a token, and also gives the client that asked for the code."""
        expiry, client = self._codes.pop(_hash(code), (0, None))
        if client is None or expiry <= time.time():
            return None
        token = os.urandom(32).hex()
        self._contexts[_hash(token)] = client
        if link := kept(client):
            self._stored.links[_hash(token)] = link
        self._extend(_hash(token))
        return token, client

    def client_for(self, token: str, absent: ClientContext) -> ClientContext | None:
        """Gives a valid token's client, and extends the token.

        For one that an earlier daemon knew, `absent` stands in, with the options of its link.
        """
        if _hash(token) not in self._valid():
            return None
        self._extend(_hash(token))
        return self._contexts.get(_hash(token)) or self._stored.links[_hash(token)].restored(absent)

    def proof(self, token_id: str, nonce: str) -> str | None:
        """Shows a page that its token is known here. It names the port, so a server on another cannot pass it on."""
        secret = next((each for each in self._valid() if _hash(each) == token_id), None)
        return secret and hmac.new(secret.encode(), f"{self._stored.port} {nonce}".encode(), "sha256").hexdigest()

    def _valid(self) -> list[str]:
        return [each for each in self._unexpired() if each in self._contexts or each in self._stored.links]

    def _unexpired(self) -> dict[str, float]:
        return {secret: expiry for secret, expiry in self._stored.expiries.items() if expiry > time.time()}

    def _extend(self, secret: str) -> None:
        expiries = self._unexpired() | {secret: time.time() + TOKEN_SECONDS}
        self._stored.expiries = dict(sorted(expiries.items(), key=lambda each: each[1])[-MOST:])
        self._contexts = {each: client for each, client in self._contexts.items() if each in self._stored.expiries}
        self._stored.links = {each: link for each, link in self._stored.links.items() if each in self._stored.expiries}
        self._save()

    def _save(self) -> None:
        try:
            write_atomically(self._path, msgspec.json.encode(self._stored))
        except OSError as error:
            log.warning("pages will need a new link after a restart: cannot write %s: %s", FILE, error.strerror)


def _hash(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
