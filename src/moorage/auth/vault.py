"""Where one server's login is kept: a private file in moorage's home, which holds the tokens or names the keyring."""

import asyncio
import os
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from moorage.auth.errors import AccessError, needs_login
from moorage.auth.keychain import keychain
from moorage.auth.oauth.messages import Tokens
from moorage.config.credentials import KeyringEntry
from moorage.config.jsonc import saved_json
from moorage.domain.settings import ServerDefinition
from moorage.files.atomic import write_atomically
from moorage.home import try_lock
from moorage.wire.codec import decode, encode

DIRECTORY = "logins"
_MOST_BYTES = 1 << 20
_LOCK_SECONDS = 150
"""Longer than a refresh can take, with the keyring read before it and written after it."""
_LOCK_POLL_SECONDS = 0.05


class LoginRecord(Struct, frozen=True, omit_defaults=True):
    """What the file of one server's login holds."""

    identity: str = ""
    """New at each login, and empty without one."""
    url: str = ""
    environment: str = ""
    issued_at: float = 0
    """Of the tokens, so that a reader knows without the keyring whether its copy is the latest."""
    tokens: Tokens | None = None
    keyring: KeyringEntry | None = None
    ended: bool = False
    """The issuer has refused the refresh token for good."""
    challenge: str | None = None
    """The server's latest demand for a login, which says where to log in."""
    wanted_scopes: tuple[str, ...] = ()
    """What the server has asked for beyond the login's scopes."""
    fault: str = ""
    """Why the file could not be read. It is never stored."""


class LoginAddress(NamedTuple):
    """Where a server is, as far as that tells one login from another."""

    url: str
    environment: str
    """Only for a URL without TLS, whose loopback is another machine in each environment."""

    @classmethod
    def of(cls, definition: ServerDefinition) -> "LoginAddress":
        url, environment = definition.url or "", definition.environment
        return cls(url, environment.name if environment and not url.lower().startswith("https:") else "")


class Vault:
    """Reads, locks and writes the stored login of one server at one address."""

    def __init__(self, home: Path, name: str, address: LoginAddress) -> None:
        self._name, self.address = name, address
        where = _digest(" ".join(filter(None, address)))
        self.path = home / DIRECTORY / f"{_digest(name)}-{where}.json"
        self._account = f"MCP server {name!a} ({where}) in {str(home)!a}"

    def read(self) -> LoginRecord:
        return _read(self.path)

    @asynccontextmanager
    async def locked(self) -> AsyncIterator[LoginRecord]:
        """Shuts out other tasks and processes, and gives what the last of them left."""
        deadline = asyncio.get_running_loop().time() + _LOCK_SECONDS
        try:
            self.path.parent.mkdir(mode=0o700, exist_ok=True)
            while (lock := try_lock(str(self.path.with_suffix(".lock")))) is None:
                if asyncio.get_running_loop().time() > deadline:
                    raise AccessError("has a login that another moorage process has kept locked. End that process")
                await asyncio.sleep(_LOCK_POLL_SECONDS)
        except OSError as error:
            raise self._unwritable(error) from None
        try:
            yield self.read()
        finally:
            os.close(lock)

    async def write(self, record: LoginRecord) -> None:
        """Replaces the record, which only the lock's holder may do. A reader sees the old file or the new one."""
        try:
            await asyncio.to_thread(write_atomically, self.path, encode(record) + b"\n")
        except OSError as error:
            raise self._unwritable(error) from None

    async def tokens(self, record: LoginRecord, env: Mapping[str, str]) -> Tokens:
        """Gives a record's tokens, from the file or from the keyring. Raises AccessError."""
        if record.tokens:
            return record.tokens
        if record.fault:
            raise needs_login(self._name, f"needs a new login, since {self.path} {record.fault}")
        if record.keyring is None:
            raise needs_login(self._name)
        try:
            return decode(await keychain.fetch(record.keyring, env), Tokens)
        except (keychain.KeyringError, ValueError) as error:
            cause = error if isinstance(error, keychain.KeyringError) else "it is not as moorage wrote it"
            what = f"has its login in the keyring, which cannot be read: {cause}. Unlock the keyring, or log in again"
            raise needs_login(self._name, what) from None

    async def to_keyring(self, tokens: Tokens, entry: KeyringEntry | None, env: Mapping[str, str]) -> KeyringEntry:
        """Puts tokens into the keyring, under `entry` if there is one. Raises KeyringError."""
        text = encode(tokens).decode()
        if entry is None:
            return await keychain.store(self._account, text, env)
        await keychain.replace(entry, text, env)
        return entry

    def _unwritable(self, error: OSError) -> AccessError:
        return AccessError(f"cannot keep its login in {self.path.parent}: {error.strerror}. Make that writable")


def addresses(home: Path, name: str) -> list[LoginAddress]:
    """Lists the addresses that have a login under a server's name."""
    records = map(_read, sorted((home / DIRECTORY).glob(f"{_digest(name)}-*.json")))
    return [LoginAddress(record.url, record.environment) for record in records if record.identity]


def _read(path: Path) -> LoginRecord:
    """Reads a login's file. A damaged file counts as no login, which the next one replaces."""
    try:
        with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
            return decode(saved_json(file.read(_MOST_BYTES)) or "{}", LoginRecord)
    except (FileNotFoundError, NotADirectoryError):
        return LoginRecord()
    except OSError as error:
        return LoginRecord(fault=f"cannot be read ({error.strerror})")
    except ValueError:
        return LoginRecord(fault="is damaged")


def _digest(text: str) -> str:
    return sha256(ascii(text).encode()).hexdigest()[:32]
