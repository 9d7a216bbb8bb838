"""Connections to Postgres, and its failures in the user's terms.

Every write is one statement, so a node that freezes holds no lock that another would wait for.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from moorage.domain.errors import StoreError, out_of_memory

try:
    import asyncpg
except ImportError:
    raise StoreError(
        'A store on Postgres needs the asyncpg package. In moorage\'s source, run: pip install ".[postgres]"'
    ) from None

T = TypeVar("T")
Connection = asyncpg.Connection
Job = Callable[[Connection], Awaitable[T]]

CONNECT_SECONDS = 5
MOST_CONNECTIONS = 8
_UNREACHABLE = ("08", "57P", "53300", "25006")
"""Lost or refused connections, a server that is stopping or starting, too many clients, and a standby."""
FAILURES = (OSError, asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError)


class UnreachableError(StoreError):
    """Postgres cannot be reached, which may be over in a moment.

    A statement that was under way may or may not have taken effect.
    """


class Database:
    """A small pool of connections to one database."""

    def __init__(self, url: str) -> None:
        self._url = url
        self.label = label_of(url)
        self._idle: list[Connection] = []
        self._room = asyncio.Semaphore(MOST_CONNECTIONS)

    async def connect(self) -> Connection:
        """Opens a connection that the caller keeps. Raises StoreError."""
        try:
            if _is_misread(self._url):
                raise ValueError
            return await asyncpg.connect(
                self._url, timeout=CONNECT_SECONDS, server_settings={"application_name": "moorage"}
            )
        except (ValueError, OverflowError, IndexError):  # its message may quote the password
            raise StoreError(
                "The store's URL cannot be used. Write it as postgresql://USER@HOST:PORT/DATABASE, "
                "with %XX for special characters, and check its parameters."
            ) from None
        except (*FAILURES, asyncpg.TargetServerAttributeNotMatched) as error:
            raise self.explain(error) from None

    async def run(self, job: Job[T], seconds: float) -> T:
        """Runs a job on a pooled connection within `seconds`, or raises StoreError.

        The pool of asyncpg itself would wait for a silent server to confirm a cancellation.
        """
        try:
            async with asyncio.timeout(seconds), self._room:
                while self._idle and self._idle[-1].is_closed():
                    self._idle.pop()
                connection = self._idle.pop() if self._idle else await self.connect()
                try:
                    result = await job(connection)
                except BaseException:
                    connection.terminate()
                    raise
                self._idle.append(connection)
                return result
        except FAILURES as error:
            raise self.explain(error) from None

    def explain(self, error: Exception) -> StoreError:
        if lack := out_of_memory(error):
            return StoreError(f"The thread store {self.label} failed: {lack}")
        code = getattr(error, "sqlstate", None) or "08"
        cause = getattr(error, "message", None) or getattr(error, "strerror", None) or str(error) or "no answer in time"
        if code.startswith(_UNREACHABLE):
            return UnreachableError(
                f"The thread store {self.label} cannot be reached: {cause}. Check that Postgres runs there, then retry."
            )
        fixes = {
            "28": "Check the user, and the password in the URL or in ~/.pgpass.",
            "3F": "Create the schema that the search_path names.",
            "22P05": "Choose a node_name that the database's encoding can hold.",
            "23505": "Another writer came first. Retry.",
            "53100": "Make room on Postgres's disk. `moorage threads prune` frees that of old threads for new ones.",
            "53200": "Give Postgres more memory, then retry.",
            "3D": "Create that database, or name another.",
            "42501": "Let this user create and use tables there.",
        }
        fix = next((text for start, text in fixes.items() if code.startswith(start)), "See Postgres's log, then retry.")
        return StoreError(f"The thread store {self.label} failed: {cause}. {fix}")

    def close(self) -> None:
        while self._idle:
            self._idle.pop().terminate()


def _is_misread(url: str) -> bool:
    """Tells whether a URL would be parsed wrongly.

    With a bare / or @ in its password, a part of that would be taken for a host or a database, and be shown.
    """
    place = url.partition("://")[2].partition("?")[0]
    authority, _, path = place.partition("/")
    is_cut = "@" in url and "@" not in place and ":" in authority and not path and "=" not in url.rpartition("@")[0]
    return is_cut or authority.count("@") > 1 or "@" in path or "#" in place or "password=" in path


def label_of(url: str) -> str:
    """Gives a URL to show, without the user, the password and the parameters.

    A password may hold any sign, even where it should not.
    """
    scheme, _, rest = url.partition("://")
    place, mark, _ = rest.partition("?")
    is_ambiguous = mark and "@" in rest[len(place) :]
    return f"{scheme}://{'...' if is_ambiguous else place.rpartition('@')[2]}"
