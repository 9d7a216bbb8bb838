"""Connecting to the daemon and being introduced. `daemon/connection.py` describes the exchange.

The relay imports this, so it imports only what a bare interpreter has at hand.
"""

import _socket
import _thread
import os
import time

from moorage import __version__
from moorage import home as files
from moorage.client import bare_json, launch
from moorage.client.waiting import PATIENCE, DaemonWatch, to_stderr, watch_over
from moorage.domain.errors import DaemonError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

FRONTS = ("app-server", "mcp-server", "acp", "hub", "web", "stay")
"""The purposes for which the daemon works in the client's directory and environment."""
DAEMON_LOST = {"reason": "daemonLost"}
"""The `data` of a relay's error for a request that the daemon neither refused nor answered."""
_POLL = 0.01
_REFUSED_SECONDS = 2
_REFUSED_POLL = 0.1
_OTHER_VERSION = "The running daemon is moorage "
_SETTING_UMASK = _thread.allocate_lock()


class OtherNamespaceError(DaemonError):
    """The daemon sees other files than this client does, so it cannot work for it."""


class _RefusedError(DaemonError):
    """The daemon has turned the client away: after its `hello`, or with none if it could not start."""

    def __init__(self, message: str, hello: "dict[str, Any]") -> None:
        super().__init__(message)
        self.hello, self.is_for_version = hello, message.startswith(_OTHER_VERSION)


class DaemonCaller:
    """What the daemon is told of a client."""

    def __init__(
        self,
        purpose: str,
        profile: str | None = None,
        overrides: list[str] | None = None,
        hub: list[object] | None = None,
    ) -> None:
        """Describes a client. `hub` has the arguments of `moorage hub`, in the order of HubCall."""
        self.hub, self.may_restart, self.is_urgent = hub, True, False
        self.purpose, self.profile, self.overrides = purpose, profile, overrides or []
        self.say: Callable[[str], object] = to_stderr
        """Tells the user of a wait for the daemon."""

    @property
    def is_wrapper(self) -> bool:
        """Whether the client is a `moorage hub` that wraps a server's command."""
        return bool(self.hub and self.hub[2])

    def introduction(self, may_restart: bool) -> bytes:
        """Returns the line with which the client answers the daemon's hello."""
        fields: dict[str, object] = {
            "version": __version__,
            "purpose": self.purpose,
            "may_restart": may_restart and self.may_restart,
        }
        if self.is_urgent:
            fields["is_urgent"] = True
        if self.hub:
            fields["hub"] = self.hub
        if self.purpose in FRONTS:
            fields |= {"cwd": _cwd(), "env": dict(os.environ), "profile": self.profile, "overrides": self.overrides}
            fields["umask"] = _umask()
        return bare_json.dumps(fields).encode() + b"\n"


def connect(home: str, caller: DaemonCaller, start: "Callable[[str], bool] | None" = None) -> _socket.socket:
    """Returns a socket on which the caller has been introduced, starting a daemon if need be. Raises DaemonError."""
    deadline, watch = time.monotonic() + PATIENCE, DaemonWatch(home, caller.say)
    insists_until = None
    while time.monotonic() < deadline:
        try:
            if sock := _reach(home, caller, starting=True):
                return sock
        except _RefusedError as refusal:
            # An older daemon may be busy for only a moment, or be one that an older client has failed to start.
            insists_until = insists_until or time.monotonic() + _REFUSED_SECONDS
            if (refusal.hello and not refusal.is_for_version) or time.monotonic() > insists_until:
                raise
            time.sleep(_REFUSED_POLL)
            continue
        logged = _log_size(home)
        if start(home) if start else launch.start_in_background(home, is_wrapper=caller.is_wrapper):
            if sock := _reach(home, caller, starting=True):
                return sock
            raise DaemonError(f"The daemon could not start. {_log_since(home, logged)}")
        watch.look()
        time.sleep(_POLL)
    raise DaemonError(
        f"A daemon holds {os.path.join(home, files.LOCK)} but cannot be reached. "
        "End it, set MOORAGE_HOME to another directory, or add --no-daemon."
    )


def connect_if_running(home: str, caller: DaemonCaller) -> _socket.socket | None:
    """Connects as `connect` does, but returns None if no daemon is running."""
    return _reach(home, caller, starting=False)


def introduce(
    sock: _socket.socket, caller: DaemonCaller, watch: DaemonWatch | None = None, *, starting: bool = False
) -> bool:
    """Introduces the caller on a new connection.

    Returns False if the daemon went away meanwhile, and raises DaemonError if it refuses.
    """
    watch, hello = watch or DaemonWatch(None), {}
    try:
        word, _, rest = watch.read_line(sock).partition(b" ")
        if word == b"#hello":
            hello = bare_json.loads(rest.decode())
            is_elsewhere = hello["mount_namespace"] != files.mount_namespace()
            if is_elsewhere and starting and caller.purpose in FRONTS:
                raise OtherNamespaceError("The daemon runs in another mount namespace. Add --no-daemon.")
            watch.send(sock, caller.introduction(may_restart=starting))
            word, _, rest = watch.read_line(sock).partition(b" ")
    except OSError:
        return False
    if word == b"#refused":
        raise _RefusedError(rest.decode(errors="replace"), hello)
    return word == b"#ready"


def ask(sock: _socket.socket, line: bytes) -> tuple[str, str]:
    """Sends a line, for a purpose that is no front. Returns the reply's first word and its rest, or no words."""
    watch = watch_over(sock)
    try:
        watch.send(sock, line + b"\n")
        word, _, rest = watch.read_line(sock).decode(errors="replace").partition(" ")
    except OSError:
        return "", ""
    return word, rest


def _reach(home: str, caller: DaemonCaller, *, starting: bool) -> _socket.socket | None:
    sock, watch = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM), DaemonWatch(home, caller.say)
    try:
        files.check_owner(home)
        watch.connect(sock, home)
        if introduce(sock, caller, watch, starting=starting):
            return sock
    except OSError:
        pass
    except DaemonError as error:
        sock.close()
        if isinstance(error, _RefusedError) and error.is_for_version and not error.hello.get("makes_way"):
            return _get_past(home, caller, error, starting=starting)
        raise
    sock.close()
    return None


def _get_past(home: str, caller: DaemonCaller, refusal: _RefusedError, *, starting: bool) -> _socket.socket | None:
    """Does for an older daemon what a later one does by itself. Returns None if it has gone, or raises `refusal`."""
    from moorage.client.upgrade import OlderDaemon  # needed once, and too heavy for every relay
    from moorage.domain.versions import is_newer

    if not is_newer(__version__, refusal.hello["version"]):
        raise refusal
    daemon = OlderDaemon(home, refusal.hello, DaemonWatch(home, caller.say))
    try:
        if not starting and (sock := daemon.serve_as_it_is(caller.introduction(may_restart=False))):
            return sock
        if daemon.stop_if_idle():
            return None
    except OSError:
        return None
    raise refusal


def _cwd() -> str:
    try:
        return os.getcwd()
    except OSError:  # it was deleted; a thread can still name its own
        return ""


def _umask() -> int:
    """Returns the umask.

    Without /proc it can be read only by setting it, which the program's other threads would see.
    """
    try:
        with open("/proc/self/status", "rb") as status:
            return int(status.read().partition(b"\nUmask:")[2].partition(b"\n")[0], 8)
    except (OSError, ValueError):
        with _SETTING_UMASK:
            os.umask(umask := os.umask(0o077))
        return umask


def _log_size(home: str) -> int:
    path = os.path.join(home, files.LOG)
    return os.path.getsize(path) if os.path.isfile(path) else 0


def _log_since(home: str, offset: int) -> str:
    path = os.path.join(home, files.LOG)
    try:
        with open(path, "rb") as file:
            file.seek(offset)
            said = file.read()[-2000:].decode(errors="replace").strip()
    except OSError:
        said = ""
    return said or f"See {path}."
