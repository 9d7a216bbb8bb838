"""Turning the URL of --listen into a listening socket."""

import errno
import os
import socket
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from ipaddress import ip_address
from typing import NamedTuple

from moorage import home as files
from moorage.domain.errors import InvalidInputError

DEFAULT_SOCKET = "app-server.sock"
LONGEST_PATH = 103
"""The longest path of a unix socket on macOS. Linux allows four bytes more."""
_BACKLOG = 1024
_PROBE_SECONDS = 2


class Port(NamedTuple):
    """An IP address and a port number."""

    host: str
    number: int

    @property
    def url(self) -> str:
        return f"ws://[{self.host}]:{self.number}" if ":" in self.host else f"ws://{self.host}:{self.number}"


def read_address(url: str, home: str) -> Port | str:
    """Reads the URL of --listen as a port, or as the absolute path of a unix socket."""
    scheme, separator, rest = url.strip().partition("://")
    if separator and scheme.lower() == "unix":
        return os.path.abspath(os.path.expanduser(rest)) if rest else os.path.join(home, DEFAULT_SOCKET)
    if scheme.lower() != "ws":
        advice = " For TLS, put a proxy in front of ws://." if scheme.lower() == "wss" else ""
        raise InvalidInputError(
            f"--listen {url} is not supported. Use stdio://, unix://, unix://PATH or ws://IP:PORT.{advice}"
        )
    host, _, number = rest.removesuffix("/").rpartition(":")
    with suppress(ValueError):
        if number.isdigit() and int(number) < 1 << 16:
            return Port(str(ip_address("127.0.0.1" if host == "localhost" else host.strip("[]"))), int(number))
    raise InvalidInputError(f"--listen {url} needs an IP address and a port, such as ws://127.0.0.1:4500.")


def listen_on_port(port: Port) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in port.host else socket.AF_INET
        return socket.create_server(port, family=family, backlog=_BACKLOG)
    except OSError as error:
        fix = "an address of this machine" if error.errno == errno.EADDRNOTAVAIL else "another port, or 0 for any"
        raise InvalidInputError(f"Cannot listen on {port.url}: {os.strerror(error.errno or 0)}. Use {fix}.") from None


@contextmanager
def listening_on_path(path: str, home: str) -> Iterator[socket.socket]:
    """Listens on a unix socket, which is for this user alone and is removed afterwards."""
    if os.path.realpath(path) == os.path.realpath(os.path.join(home, files.SOCKET)):
        raise InvalidInputError(f"{path} is the daemon's own socket. Use unix://, or another path.")
    with socket.socket(socket.AF_UNIX) as sock:
        umask = os.umask(0o077)
        try:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            _remove_stale(path)
            os.umask(0o177)
            _attach(sock.bind, path)
            sock.listen(_BACKLOG)
            ours = os.lstat(path)
        except OSError as error:
            raise InvalidInputError(f"Cannot listen on {path}: {error.strerror or error}. Use another path.") from None
        finally:
            os.umask(umask)
        try:
            yield sock
        finally:
            with suppress(OSError):
                if os.path.samestat(ours, os.lstat(path)):
                    os.unlink(path)


def _remove_stale(path: str) -> None:
    if not os.path.lexists(path):
        return
    if not stat.S_ISSOCK(os.lstat(path).st_mode):
        raise InvalidInputError(f"{path} exists and is not a socket. Remove it, or use another path.")
    with socket.socket(socket.AF_UNIX) as probe, suppress(BlockingIOError, TimeoutError):
        probe.settimeout(_PROBE_SECONDS)
        try:
            _attach(probe.connect, path)
        except ConnectionRefusedError:
            os.unlink(path)
            return
    raise InvalidInputError(f"Something already listens on {path}. End it, or use another path.")


def _attach(attach: Callable[[str], None], path: str) -> None:
    """Binds or connects. A path that is too long for a socket's address is reached from its directory."""
    if len(os.fsencode(path)) <= LONGEST_PATH:
        attach(path)
        return
    here = os.open(".", getattr(os, "O_PATH", os.O_RDONLY))
    try:
        os.chdir(os.path.dirname(path))
        attach(os.path.basename(path))
    finally:
        os.fchdir(here)
        os.close(here)
