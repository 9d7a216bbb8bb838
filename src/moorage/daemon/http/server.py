"""aiohttp's server, with a limit on connections, and word of a hang-up before the next write."""

import asyncio
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from aiohttp import web
from aiohttp.http import HttpProcessingError

from moorage.daemon.http.pieces import Cutter
from moorage.runtime.streams import OUT_OF_DESCRIPTORS, is_among_the_last

_SPARE_CONNECTIONS = 64
_FEW = 8
_ALWAYS_SERVED = ("/healthz", "/readyz", "/status", "/metrics")


class _Handler(web.RequestHandler):
    """One connection, whose messages come in pieces once it is a WebSocket."""

    def set_parser(self, parser: Any, *arguments: Any, **options: Any) -> None:
        cutter: Any = Cutter(parser)
        super().set_parser(cutter, *arguments, **options)


class LimitedServer(web.Server):
    """Refuses requests past the limit, and closes the longest silent connection when there are too many."""

    def __init__(self, handler: Any, limit: Callable[[], int]) -> None:
        self._log = logging.getLogger(__name__)
        self._log.addFilter(is_own_fault)
        super().__init__(self._serve)
        self._handler, self._limit = handler, limit
        self._busy = 0
        self._idle: dict[Any, None] = {}
        """The connections that have no request open, the longest silent first."""
        self._watchers: dict[object, Callable[[], None]] = {}

    def __call__(self) -> web.RequestHandler:
        return _Handler(self, loop=asyncio.get_running_loop(), access_log=None, logger=self._log)  # type: ignore[arg-type]

    @contextmanager
    def watching(self, request: web.BaseRequest, on_hang_up: Callable[[], None]) -> Iterator[None]:
        """Calls `on_hang_up` if the request's client goes during the block."""
        self._watchers[request.protocol] = on_hang_up
        try:
            if request.transport is None:
                on_hang_up()
            yield
        finally:
            del self._watchers[request.protocol]

    def connection_made(self, handler: Any, transport: Any) -> None:
        super().connection_made(handler, transport)
        is_crowded = self._busy + len(self._idle) >= self._limit() + _SPARE_CONNECTIONS
        if len(self._idle) >= _FEW and (is_crowded or _is_among_the_last(transport)):
            oldest = next(iter(self._idle))
            del self._idle[oldest]
            oldest.force_close()
        self._idle[handler] = None

    def connection_lost(self, handler: Any, exc: BaseException | None = None) -> None:
        super().connection_lost(handler, exc)
        self._idle.pop(handler, None)
        if watcher := self._watchers.get(handler):
            watcher()

    async def _serve(self, request: web.BaseRequest) -> Any:
        if request.path not in _ALWAYS_SERVED and (why_not := self._why_full(request)):
            refusal = web.Response(status=503, text=f"{why_not}.\n", headers={"Retry-After": "1"})
            refusal.force_close()
            return refusal
        self._idle.pop(request.protocol, None)
        self._busy += 1
        try:
            return await self._handler(request)
        finally:
            self._busy -= 1
            if request.transport:
                self._idle[request.protocol] = None

    def _why_full(self, request: web.BaseRequest) -> str | None:
        if self._busy and self._busy >= (limit := self._limit()):
            return (
                f"The daemon has reached its limit of {limit} open requests and WebSockets. "
                "Close some, or raise max_connections in config.toml"
            )
        return OUT_OF_DESCRIPTORS if _is_among_the_last(request.transport) else None


def is_own_fault(record: logging.LogRecord) -> bool:
    """Filters out the log of a request that cannot be parsed. It gets its 400, and its text may hold a token."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))


def _is_among_the_last(transport: Any) -> bool:
    sock = transport and transport.get_extra_info("socket")
    return bool(sock) and is_among_the_last(sock.fileno())
