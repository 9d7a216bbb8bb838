"""The daemon process. Its starter has taken the lock and bound the socket, so clients queue while Python loads."""

from __future__ import annotations

import asyncio
import json
import logging
import os
import resource
import signal
import socket
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from moorage import __version__
from moorage import home as files
from moorage.daemon.connection import LocalClients
from moorage.daemon.http.app import HttpApp
from moorage.daemon.log import log_to_file
from moorage.daemon.refusal import starting
from moorage.daemon.service import Service, absent_client, open_service
from moorage.domain.errors import ConfigError, MoorageError
from moorage.domain.settings import ClientContext
from moorage.runtime.clock import clock
from moorage.runtime.loop import run_loop
from moorage.runtime.tasks import Tasks

if TYPE_CHECKING:
    from moorage.daemon.http.listening import Listening

OPEN_FILES = 16384
_DEFAULT_IDLE_SECONDS = 600
_LEAST_IDLE_SECONDS = 0.2
_STARTER_SECONDS = 5
_GIVE_WAY_SECONDS = 60
_RIGHTFUL_CLIENT_SECONDS = 2
"""The time for a queued input's own client to come back, with its environment."""

log = logging.getLogger(__name__)


class Daemon:
    """Serves the socket and the HTTP address until it is told to stop, or has been idle for long enough."""

    def __init__(self, home: Path, service: Service, lock_fd: int, listener: socket.socket, *, stays: bool) -> None:
        self._home, self._lock_fd, self._listener = home, lock_fd, listener
        self._loop = asyncio.get_running_loop()
        self._service, service.stays_when_idle = service, stays
        self._http = HttpApp(service, self._restart_idle_clock)
        self._clients = LocalClients(service, self._http, self._restart_idle_clock, None if stays else self._give_way)
        self._idle_timer: asyncio.TimerHandle | None = None
        self._gives_way_at: float | None = None

    async def run(self, listening: Listening | None) -> None:
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            self._loop.add_signal_handler(number, self._service.stop_wanted.set)
        http, tasks = self._http, Tasks()
        try:
            with starting(self._home, self._listener):
                url = await http.start()
                record = {"pid": os.getpid(), "url": url, "token": http.token, "version": __version__}
                record |= {"oom_counter": (counter := files.oom_counter()), "oom_kills": files.oom_kills(counter)}
                if listening:
                    http.serve_remote_clients(listening)
                    record["listen"] = listening.url
                self._write_record(record)
            self._listener.setblocking(False)
            self._listen()
            self._idle_timer = self._loop.call_later(_STARTER_SECONDS, self._restart_idle_clock)
            tasks.start(self._service.host.settle_patches())
            tasks.start(self._carry_on())
            log.info("moorage %s is running in %s", __version__, self._home)
            if listening:
                log.info("listening on: %s", listening.url)
            await self._service.stop_wanted.wait()
        finally:
            self._loop.remove_reader(self._listener.fileno())
            self._listener.close()
            with suppress(OSError):
                # If the home was deleted and made anew, these files are another daemon's.
                if os.path.samestat(os.fstat(self._lock_fd), (self._home / files.LOCK).stat()):
                    (self._home / files.SOCKET).unlink(missing_ok=True)
                    (self._home / files.RECORD).unlink()
            await tasks.close()
            await self._service.host.close()  # while viewers can still hear how their turns ended
            await http.close()
            await self._clients.say_goodbye()
            await self._service.close()
        log.info("stopped")

    async def _carry_on(self) -> None:
        await asyncio.sleep(_RIGHTFUL_CLIENT_SECONDS)
        await self._service.host.carry_on(absent_client())

    def _give_way(self) -> None:
        if self._gives_way_at is None:
            log.info("giving way to `moorage daemon run --listen`")
            self._gives_way_at = self._loop.time() + _GIVE_WAY_SECONDS
            self._stop_between_turns(self._gives_way_at)

    def _stop_between_turns(self, deadline: float) -> None:
        node = self._service.node
        if ((node and node.drain()) or self._service.host.is_working) and self._loop.time() < deadline:
            self._loop.call_later(0.1, self._stop_between_turns, deadline)
        else:
            self._service.stop_wanted.set()

    def _write_record(self, record: dict[str, object]) -> None:
        draft = self._home / f".{files.RECORD}"
        with open(draft, "w", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            json.dump(record, file)
        draft.replace(self._home / files.RECORD)

    def _listen(self) -> None:
        if not self._service.stop_wanted.is_set():
            self._loop.add_reader(self._listener.fileno(), self._accept)

    def _accept(self) -> None:
        try:
            with self._listener.accept()[0] as sock:
                self._clients.accept(sock)
        except (BlockingIOError, ConnectionError):
            pass
        except OSError as error:  # out of descriptors: the socket would stay readable, and spin the loop
            log.warning("a client has to wait: %s", error)
            self._loop.remove_reader(self._listener.fileno())
            self._loop.call_later(1, self._listen)

    def _restart_idle_clock(self) -> None:
        if self._idle_timer:
            self._idle_timer.cancel()
        if not self._clients.connections and not self._service.stays_when_idle:
            self._idle_timer = self._loop.call_later(self._idle_seconds(), self._stop_if_idle)

    def _stop_if_idle(self) -> None:
        if self._clients.connections or self._http.is_in_use or self._service.host.is_working:
            self._restart_idle_clock()
        else:
            self._service.stop_wanted.set()

    def _idle_seconds(self) -> float:
        try:
            config = self._service.host.config(ClientContext(cwd="/", env={"CODEX_HOME": str(self._home)}))
        except ConfigError:
            return _DEFAULT_IDLE_SECONDS
        return max(config.daemon_idle_timeout, _LEAST_IDLE_SECONDS)


def serve(lock_fd: int, listener_fd: int, mode: str, listening_fd: int | None) -> None:
    """Sets the process up, and runs the daemon to its end."""
    home, listening = Path(files.find_home()), None
    if listening_fd is not None:
        from moorage.daemon.http.listening import Listening

        listening = Listening.take_over(listening_fd)
    for fd in (lock_fd, listener_fd):
        os.set_inheritable(fd, False)
    for name in files.MALLOC_SETTINGS:
        os.environ.pop(name, None)
    os.umask(0o077)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    clock.notice_stops()
    log_to_file(home)
    if mode == "foreground":
        logging.getLogger().addHandler(logging.StreamHandler())
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, OPEN_FILES) if hard > 0 else OPEN_FILES), hard))

    async def run() -> None:
        listener = socket.socket(fileno=listener_fd)
        with starting(home, listener):
            service = await open_service(home)
        await Daemon(home, service, lock_fd, listener, stays=mode == "foreground").run(listening)

    try:
        run_loop(run())
    except (MoorageError, OSError) as error:
        sys.exit(str(error))
