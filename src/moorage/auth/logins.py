"""The logins to HTTP servers, which every thread shares. Each belongs to one server name and address."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from weakref import WeakValueDictionary

from moorage.auth.access import Access
from moorage.auth.account import Account
from moorage.auth.errors import AccessError, no_keyring
from moorage.auth.keychain import keychain
from moorage.auth.oauth.issuer import Issuers, ServerView
from moorage.auth.oauth.messages import Finish, OAuthAnswer, Revoke, Start, Started
from moorage.auth.oauth.pending import PendingLogin, listen
from moorage.auth.vault import LoginAddress, LoginRecord, Vault, addresses
from moorage.domain.errors import ConfigError, InvalidInputError
from moorage.domain.settings import ServerDefinition
from moorage.process.child import Spawner
from moorage.runtime.tasks import Tasks

__all__ = ["Access", "AccessError", "Logins", "Logout", "PendingLogin"]

_CLOSE_SECONDS = 15


class Logout(NamedTuple):
    """The outcome of logging out at one address."""

    address: LoginAddress
    revoked: bool
    warnings: list[str]


class Logins:
    """Begins and ends logins, and hands out the credentials of each server."""

    def __init__(self, home: Path, spawner: Spawner) -> None:
        self._home, self._spawner = home, spawner
        self._accounts = WeakValueDictionary[tuple[str, LoginAddress], Account]()
        """Only those in use, since editors bring servers on a new port each time."""
        self._pending: dict[Account, PendingLogin] = {}
        self._issuers, self._tasks = Issuers(home, spawner), Tasks()

    def access(self, definition: ServerDefinition, env: Mapping[str, str], cwd: str) -> Access:
        return Access(self._account(definition), self._spawner, ServerView(definition, env, cwd))

    async def begin(
        self,
        definition: ServerDefinition,
        env: Mapping[str, str],
        *,
        scopes: Sequence[str] = (),
        timeout: float = 300,
        cwd: str = "/",
    ) -> PendingLogin:
        """Starts a login, and cancels one to the same server that is still waiting.

        `cwd` is for a launcher. Raises MoorageError.
        """
        _check_takes_login(definition)
        account, caller = self._account(definition), ServerView(definition, env, cwd)
        if earlier := self._pending.pop(account, None):
            earlier.cancel()
            await asyncio.wait([earlier.task], timeout=_CLOSE_SECONDS)
        try:
            await _check_store(caller)
            listener, redirect = listen(definition.oauth)
            try:
                started = await self._start(caller, redirect, tuple(scopes))
            except BaseException:
                listener.close()
                raise
        except AccessError as error:
            raise error.in_full(definition.name) from None

        async def finish(address: str) -> None:
            answer = await self._issuers.ask(caller, Finish(started, address))
            if answer.tokens is None:
                raise _not_logged_in(answer)
            await account.log_in(answer.tokens, caller)

        if rival := self._pending.get(account):
            rival.cancel()
        self._pending[account] = PendingLogin(definition.name, started, listener, finish, timeout, self._tasks)
        return self._pending[account]

    def token_file(self, definition: ServerDefinition) -> Path | None:
        """The file that holds the tokens, or None if the keyring does."""
        vault = self._account(definition).vault
        return None if vault.read().keyring else vault.path

    async def log_out(self, definition: ServerDefinition, env: Mapping[str, str], cwd: str) -> list[Logout]:
        """Ends every login under a server's name, so that none outlives a change of `url`. Raises MoorageError."""
        own = LoginAddress.of(definition)
        found = dict.fromkeys([*([own] if own.url else []), *addresses(self._home, definition.name)])
        outcomes = []
        for address in found:
            entry = definition if address == own else ServerDefinition(name=definition.name, url=address.url)
            if outcome := await self._log_out(address, ServerView(entry, env, cwd)):
                outcomes.append(outcome)
        return outcomes

    async def _log_out(self, address: LoginAddress, caller: ServerView) -> Logout | None:
        definition, env = caller.definition, caller.env
        vault, tokens, warnings = Vault(self._home, definition.name, address), None, []
        try:
            async with vault.locked() as record:
                if not (record.identity or record.fault):
                    return None
                try:
                    tokens = await vault.tokens(record, env)
                except AccessError:
                    warnings.append("The tokens could not be read, so they were not revoked.")
                await vault.write(LoginRecord(challenge=""))
                try:
                    if record.keyring:
                        await keychain.forget(record.keyring, env)
                except keychain.KeyringError as error:
                    warnings.append(f"The tokens are no longer used, but are still in the keyring ({error}).")
        except AccessError as error:
            raise error.in_full(definition.name) from None
        if tokens and address != LoginAddress.of(definition):  # from here, they would go to a stranger on the same port
            tokens = None
            warnings.append(f"The tokens were not revoked: the entry no longer leads to '{address.environment}'.")
        answer = await self._issuers.ask(caller, Revoke(tokens)) if tokens else OAuthAnswer()
        if answer.failure:
            warnings.append(f"The tokens were not revoked: {answer.failure.message}.")
        return Logout(address, answer.revoked, warnings)

    async def close(self) -> None:
        """Cancels waiting logins, and must come before the spawner's close.

        It waits for a refresh under way, since one that is cut off loses the login.
        """
        for pending in self._pending.values():
            pending.cancel()
        await self._tasks.wait(_CLOSE_SECONDS)
        await self._tasks.close()

    def _account(self, definition: ServerDefinition) -> Account:
        if (account := self._accounts.get(key := (definition.name, LoginAddress.of(definition)))) is None:
            account = self._accounts[key] = Account(Vault(self._home, *key), self._issuers, self._tasks)
        return account

    async def _start(self, caller: ServerView, redirect: str, scopes: tuple[str, ...]) -> Started:
        vault = self._account(caller.definition).vault
        record, earlier = vault.read(), None
        with suppress(AccessError):
            earlier = await vault.tokens(record, caller.env)
        step = Start(redirect, scopes, record.wanted_scopes, record.challenge or None, earlier)
        answer = await self._issuers.ask(caller, step)
        if answer.started is None:
            raise _not_logged_in(answer)
        return answer.started


def _check_takes_login(definition: ServerDefinition) -> None:
    subject = f"MCP server '{definition.name}'"
    if definition.problem:
        raise ConfigError(definition.problem)
    if definition.url is None:
        raise InvalidInputError(
            f"{subject} runs as a command, and only a server with a `url` takes a login. "
            "Give it its credentials through `env` or `env_vars`."
        )
    if "authorization" in definition.headers:
        raise InvalidInputError(
            f"{subject} has a configured token, which is used in place of a login. "
            "Remove its `bearer_token_env_var` or Authorization header first."
        )


async def _check_store(caller: ServerView) -> None:
    """Checks that the keyring works if it is required, so that nobody consents to a login that cannot be kept."""
    if caller.definition.oauth.store == "keyring":
        try:
            await keychain.check(caller.env)
        except keychain.KeyringError as error:
            raise no_keyring(str(error)) from None


def _not_logged_in(answer: OAuthAnswer) -> AccessError:
    assert answer.failure
    return AccessError(f"was not logged in to: {answer.failure.message}")
