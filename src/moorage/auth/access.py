"""The credentials for one client's requests to one HTTP server."""

import asyncio
import re
from collections import deque
from collections.abc import Mapping
from typing import Literal

from moorage.auth.account import Account
from moorage.auth.errors import AccessError, needs_login
from moorage.auth.header_command import run_header_command
from moorage.auth.oauth.issuer import ServerView
from moorage.process.child import Spawner

AuthStatus = Literal["unsupported", "notLoggedIn", "bearerToken", "oAuth"]

_PARAMETER = re.compile(r'([\w-]+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|([^\s,]*))')
_SCOPE = re.compile(r"[!#-\[\]-~]{1,256}")
_LONGEST_CHALLENGE = 8192
_REMEMBERED_SECRETS = 64


class Access:
    """Gives the headers for one client's requests to one server, and renews them when they are refused."""

    def __init__(self, account: Account, spawner: Spawner, caller: ServerView) -> None:
        self._account, self._spawner = account, spawner
        self._caller, self._definition = caller, caller.definition
        self._printed: dict[str, str] | None = None
        self._printed_values: deque[str] = deque(maxlen=_REMEMBERED_SECRETS)
        self._printing = asyncio.Lock()

    def identity(self) -> str:
        """Names the current login, and is empty without one.

        It changes at each login and logout, by any process, and not at a refresh.
        """
        return "" if "authorization" in self._definition.headers else self._account.vault.read().identity

    def status(self) -> AuthStatus:
        if "authorization" in self._definition.headers or "authorization" in (self._printed or {}):
            return "bearerToken"
        record, options = self._account.vault.read(), self._definition.oauth
        if record.identity and not record.ended:
            return "oAuth"
        is_known = (
            record.identity or record.fault or record.challenge is not None or options.client_id or options.scopes
        )
        return "notLoggedIn" if is_known else "unsupported"

    @property
    def secrets(self) -> list[str]:
        values = [*self._definition.headers.values(), *self._printed_values]
        without_scheme = [value.partition(" ")[2] for value in values]
        found = [*values, *without_scheme, *self._account.secrets, self._definition.oauth.client_secret]
        return [each for each in found if each]

    async def headers(self) -> dict[str, str]:
        """Gives a request's headers, with their names in lower case. Raises AccessError."""
        headers = await self._configured()
        if "authorization" not in headers and (token := await self._account.token(self._caller)):
            headers["authorization"] = f"Bearer {token}"
        return headers

    async def renew(self, refused: Mapping[str, str], status: int, challenge: str) -> None:
        """Gets new credentials after a 401 or 403 to a request sent with `refused`.

        Raises AccessError unless another try is worthwhile.
        """
        configured = await self._configured(refused)
        if any(refused.get(name) != value for name, value in (self._printed or {}).items()):
            return
        if "authorization" in configured:
            source = "its `bearer_token_env_var` or Authorization header"
            if "authorization" in (self._printed or {}):
                source = "what its `http_headers_helper` prints"
            elif self._definition.is_only_editors:
                source = "its Authorization header in the editor's settings, or remove that to use moorage's login"
            raise AccessError(f"refused the configured token (HTTP {status}). Check {source}")
        challenge = challenge[:_LONGEST_CHALLENGE]
        parameters = {name.lower(): quoted or bare for name, quoted, bare in _PARAMETER.findall(challenge)}
        sent = refused.get("authorization", "").removeprefix("Bearer ")
        if parameters.get("error") == "insufficient_scope":
            await self._want_more(challenge, parameters.get("scope", ""), sent)
        elif status != 401:
            raise AccessError(f"refused the request (HTTP {status}). Check that the account is allowed to make it")
        else:
            await self._replace(challenge, sent)

    async def _want_more(self, challenge: str, scope: str, sent: str) -> None:
        if await self._account.token(self._caller) not in (None, sent):
            return
        scopes = tuple(each for each in scope.split() if _SCOPE.fullmatch(each))
        await self._account.note_challenge(challenge, scopes)
        named = f" ({' '.join(scopes)[:200]})" if scopes else ""
        raise needs_login(self._definition.name, f"needs a login with more scopes{named}")

    async def _replace(self, challenge: str, sent: str) -> None:
        try:
            await self._account.replace(sent, self._caller)
        except AccessError:
            await self._account.note_challenge(challenge)
            if self.identity() or "resource_metadata" in challenge or not (self._definition.headers or self._printed):
                raise
            what = "refused the configured headers (HTTP 401). Check them, unless it needs a login"
            raise needs_login(self._definition.name, what) from None

    async def _configured(self, refused: Mapping[str, str] | None = None) -> dict[str, str]:
        """Gives the configured headers, with those that the server's command prints.

        The command runs once, and again when what it printed has been refused.
        """
        if self._definition.headers_helper:
            async with self._printing:
                if self._printed is None or (refused is not None and self._printed.items() <= refused.items()):
                    self._printed = await run_header_command(self._spawner, self._caller)
                    self._printed_values.extend(set(self._printed.values()) - set(self._printed_values))
        return self._definition.headers | (self._printed or {})
