"""One server's login, as all the threads of a process share it.

A refresh token may work only once. So the callers in a process share one task, which none of them can cancel, and
processes take turns under a file lock: each looks first whether another has done the work.
"""

import asyncio
import logging
import os
import time
from collections import deque
from collections.abc import Mapping
from contextlib import suppress

from msgspec.structs import replace

from moorage.auth.errors import AccessError, needs_login, no_keyring
from moorage.auth.keychain import keychain
from moorage.auth.oauth.issuer import Issuers, ServerView
from moorage.auth.oauth.messages import OAuthFailure, Refresh, Tokens
from moorage.auth.vault import LoginRecord, Vault
from moorage.domain.secrets import redact
from moorage.runtime.tasks import Tasks

_EARLY_SECONDS = 60
_EARLY_PATIENCE_SECONDS = 5
_EARLY_RETRY_SECONDS = 15
_REMEMBERED_SECRETS = 16
_MOST_SCOPES = 200

log = logging.getLogger(__name__)


class Account:
    """Keeps one login's tokens current, for every caller in this process."""

    def __init__(self, vault: Vault, issuers: Issuers, tasks: Tasks) -> None:
        self.vault, self._issuers, self._tasks = vault, issuers, tasks
        self.secrets: deque[str] = deque(maxlen=_REMEMBERED_SECRETS)
        self._known: tuple[str, Tokens] | None = None
        """The latest tokens seen, with their login's identity."""
        self._reading = asyncio.Lock()
        self._refreshing: dict[str, asyncio.Task[None]] = {}
        """By the access token that each replaces."""
        self._next_early_try = 0.0

    async def token(self, caller: ServerView) -> str | None:
        """Gives the access token, refreshed if it is due, or None without a login."""
        if (tokens := await self._current(caller.env)) is None:
            return None
        if tokens.expires_at is None:
            return tokens.access
        left = tokens.expires_at - time.time()
        if left <= 0:
            await self.replace(tokens.access, caller)
        elif left > min(_EARLY_SECONDS, (tokens.expires_at - tokens.issued_at) / 2):
            return tokens.access
        elif time.monotonic() >= self._next_early_try:
            # The old token still works, so an issuer that is slow or down holds nobody up for long.
            self._next_early_try = time.monotonic() + _EARLY_RETRY_SECONDS
            await asyncio.wait([self._refresh(tokens.access, caller)], timeout=_EARLY_PATIENCE_SECONDS)
        tokens = await self._current(caller.env)
        return tokens.access if tokens else None

    async def replace(self, stale: str, caller: ServerView) -> None:
        """Refreshes the login, and returns once the stored access token is not `stale`."""
        await asyncio.shield(self._refresh(stale, caller))

    async def note_challenge(self, challenge: str, scopes: tuple[str, ...] = ()) -> None:
        """Stores a server's demand for the next login, which may run in another process."""

        def noted(record: LoginRecord) -> LoginRecord:
            wanted = tuple(dict.fromkeys([*record.wanted_scopes, *scopes]))[-_MOST_SCOPES:]
            return replace(record, challenge=challenge, wanted_scopes=wanted)

        async def note() -> None:
            with suppress(AccessError):
                async with self.vault.locked() as record:
                    if not record.fault:  # the tokens may be sound, and only out of reach for now
                        await self.vault.write(noted(record))

        if noted(record := self.vault.read()) != record:
            await asyncio.shield(self._tasks.start(note()))

    async def log_in(self, tokens: Tokens, caller: ServerView) -> None:
        async with self.vault.locked() as earlier:
            url, environment = self.vault.address
            record = LoginRecord(identity=os.urandom(16).hex(), url=url, environment=environment)
            record = await self._stored(record, tokens, caller)
            self._remember(record.identity, tokens)
            if earlier.keyring and earlier.keyring != record.keyring:
                with suppress(keychain.KeyringError):
                    await keychain.forget(earlier.keyring, caller.env)

    async def _current(self, env: Mapping[str, str]) -> Tokens | None:
        async with self._reading:  # so that a locked keyring shows one dialog
            if not (record := self.vault.read()).identity:
                return None
            known = self._known_of(record)
            if known and known.issued_at == record.issued_at:
                return known
            return await self._latest(record, env)

    async def _latest(self, record: LoginRecord, env: Mapping[str, str]) -> Tokens:
        stored = await self.vault.tokens(record, env)
        known = self._known_of(record)
        # Ours are the newer if they could not be saved, or if a refresh ended while the keyring was being read.
        if known and known.issued_at > stored.issued_at >= record.issued_at:
            return known
        self._remember(record.identity, stored)
        return stored

    def _known_of(self, record: LoginRecord) -> Tokens | None:
        return self._known[1] if self._known and self._known[0] == record.identity else None

    def _remember(self, identity: str, tokens: Tokens) -> None:
        self._known = (identity, tokens)
        self.secrets.extend([each for each in (tokens.access, tokens.refresh) if each and each not in self.secrets])

    def _refresh(self, stale: str, caller: ServerView) -> asyncio.Task[None]:
        self._refreshing = {token: task for token, task in self._refreshing.items() if not task.done()}
        if stale not in self._refreshing:
            self._refreshing[stale] = self._tasks.start(self._refresh_in_turn(stale, caller))
        return self._refreshing[stale]

    async def _refresh_in_turn(self, stale: str, caller: ServerView) -> None:
        async with self.vault.locked() as record:
            name, tokens = caller.definition.name, await self._latest(record, caller.env)
            if tokens.access != stale and (tokens.expires_at is None or tokens.expires_at > time.time()):
                return
            if record.ended:
                raise needs_login(name, "needs a new login, since the last one has expired or was revoked")
            answer = await self._issuers.ask(caller, Refresh(tokens))
            if answer.tokens is None:
                assert answer.failure
                if answer.failure.kind == "ended":
                    await self.vault.write(replace(record, ended=True))
                raise _not_refreshed(name, answer.failure)
            try:
                await self._stored(record, answer.tokens, caller)
            except AccessError as error:
                # The old refresh token is spent, so the new one is all that is left of the login.
                log.warning("MCP server '%s' %s. Its login lasts only as long as this process.", name, error)
            self._remember(record.identity, answer.tokens)
            self._next_early_try = 0

    async def _stored(self, record: LoginRecord, tokens: Tokens, caller: ServerView) -> LoginRecord:
        """Stores tokens in the keyring or the file. A refresh leaves the tokens where the login put them."""
        store, entry = caller.definition.oauth.store, None
        if record.keyring or (store != "file" and record.tokens is None):
            try:
                entry = await self.vault.to_keyring(tokens, record.keyring, caller.env)
            except keychain.KeyringError as error:
                if store == "keyring":
                    raise no_keyring(redact(str(error), [tokens.access, tokens.refresh or ""])) from None
        record = replace(record, issued_at=tokens.issued_at, tokens=None if entry else tokens, keyring=entry)
        await self.vault.write(record)
        return record


def _not_refreshed(name: str, failure: OAuthFailure) -> AccessError:
    if failure.kind in ("refused", "ended"):
        return needs_login(name, f"needs a new login, since the last one could not be refreshed: {failure.message}")
    advice = ". The login is kept, so try again later" if failure.kind == "unavailable" else ""
    return AccessError(f"could not refresh its login: {failure.message}{advice}")
