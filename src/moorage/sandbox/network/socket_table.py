"""Reading the kernel's table of TCP sockets, through sock_diag. Unlike /proc/net/tcp, that takes microseconds."""

import errno
import os
import socket
import struct
from collections.abc import Iterator
from typing import NamedTuple

_AF_NETLINK, _SOCK_DIAG = 16, 4
_ERROR, _DONE, _BY_FAMILY = 2, 3, 20
_REQUEST, _DUMP = 1, 0x300
_LISTEN = 10
_ANY = 0xFFFFFFFF
_HEADER = struct.Struct("=IHHII")
_ROW = struct.Struct("=BBxx2s2x16s16x12x12xII")
_WILDCARDS = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class _Row(NamedTuple):
    state: int
    address: str
    port: int
    user: int
    inode: int


def listening(table: socket.socket) -> dict[int, str]:
    """The ports that listen in the namespace of `table`, each with an address to reach it at. Raises OSError."""
    rows = [row for family in (socket.AF_INET6, socket.AF_INET) for row in _ask(table, family, _DUMP, 1 << _LISTEN)]
    return {row.port: _WILDCARDS.get(row.address, row.address.removeprefix("::ffff:")) for row in rows}


def user_of(peer: tuple[str, int], own: tuple[str, int]) -> int | None:
    """The user who holds the far end of a connection on the machine's loopback, if anyone does. Raises OSError."""
    ends = struct.pack("!HH16s16s", peer[1], own[1], socket.inet_aton(peer[0]), socket.inet_aton(own[0]))
    with socket.socket(_AF_NETLINK, socket.SOCK_DGRAM, _SOCK_DIAG) as table:
        rows = list(_ask(table, socket.AF_INET, 0, _ANY, ends))
    # The kernel falls back on a listener with that port, and reports a closed socket as root's.
    return next((row.user for row in rows if row.state != _LISTEN and row.inode), None)


def _ask(table: socket.socket, family: int, flags: int, states: int, ends: bytes = b"") -> Iterator[_Row]:
    body = struct.pack("=BBxxI36sIII", family, socket.IPPROTO_TCP, states, ends, 0, _ANY, _ANY)
    table.send(_HEADER.pack(_HEADER.size + len(body), _BY_FAMILY, _REQUEST | flags, 0, 0) + body)
    while True:
        data, start = table.recv(1 << 16, socket.MSG_DONTWAIT), 0  # the kernel has answered within the call
        while start < len(data):
            length, kind, *_ = _HEADER.unpack_from(data, start)
            if kind in (_ERROR, _DONE):
                code = -struct.unpack_from("=i", data, start + _HEADER.size)[0]
                if code and not (code == errno.ENOENT and ends):
                    raise OSError(code, os.strerror(code))
                return
            of, state, port, address, user, inode = _ROW.unpack_from(data, start + _HEADER.size)
            text = socket.inet_ntop(of, address[:4] if of == socket.AF_INET else address)
            yield _Row(state, text, int.from_bytes(port), user, inode)
            start += (length + 3) & ~3
        if not flags:
            return
