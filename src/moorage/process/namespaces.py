"""Linux's network namespaces, as a child of the keeper makes and enters them.

Only a process with one thread may do either, so the daemon cannot. It keeps the descriptors instead, and those keep a
namespace alive with no process in it. The keeper imports this, so it imports next to nothing.
"""

import _ctypes
import _socket
import fcntl
import posix as os

OK = b"ok"

_NEW_USER, _NEW_NETWORK = 0x10000000, 0x40000000
_SET_FLAGS = 0x8914
_LOOPBACK_UP = b"lo".ljust(16, b"\0") + b"\1".ljust(24, b"\0")
_AF_NETLINK, _SOCK_DIAG = 16, 4
_BACKLOG = 512


class _Function(_ctypes.CFuncPtr):
    _flags_ = _ctypes.FUNCFLAG_CDECL | _ctypes.FUNCFLAG_USE_ERRNO


def enter(namespaces: list[int]) -> None:
    for fd in namespaces:
        _call("setns", fd, 0)


def serve(reply: int, namespaces: list[int], number: int) -> None:
    """Sends descriptors over the socket `reply`, or else the reason why not. This changes the process for good.

    With no `namespaces` it makes them, with a listener on the port `number`. Otherwise it makes one socket in them, of
    the family `number`.
    """
    channel = _socket.socket(fileno=reply)
    try:
        enter(namespaces)
        fds = [_socket.socket(number).detach()] if namespaces else _make(number)
    except OSError as error:
        channel.send(str(error).encode())
    else:
        parcel = memoryview(bytearray(4 * len(fds))).cast("i")
        for index, fd in enumerate(fds):
            parcel[index] = fd
        channel.sendmsg([OK], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, parcel)])


def _make(port: int) -> list[int]:
    """Returns a user namespace, its network namespace, a listener there, and a socket that lists the others there."""
    _unshare()
    listener = _socket.socket()
    fcntl.ioctl(listener.fileno(), _SET_FLAGS, _LOOPBACK_UP)
    listener.bind(("127.0.0.1", port))
    listener.listen(_BACKLOG)
    fds = [os.open(f"/proc/self/ns/{kind}", os.O_RDONLY) for kind in ("user", "net")]
    table = _socket.socket(_AF_NETLINK, _socket.SOCK_DGRAM, _SOCK_DIAG)
    _call("unshare", _NEW_USER)  # bwrap will do so for each command, and a limit on namespaces may forbid it
    return [*fds, listener.detach(), table.detach()]


def _unshare() -> None:
    """Moves into new namespaces, as the same user."""
    user, group = os.geteuid(), os.getegid()
    _call("unshare", _NEW_USER | _NEW_NETWORK)
    for name, text in (("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1")):
        with open(f"/proc/self/{name}", "wb", buffering=0) as file:
            file.write(text.encode())


def _call(name: str, *arguments: int) -> None:
    if _Function(_ctypes.dlsym(_ctypes.dlopen(None), name))(*arguments) < 0:  # type: ignore[arg-type]
        raise OSError(f"{name}: {os.strerror(_ctypes.get_errno())}")
