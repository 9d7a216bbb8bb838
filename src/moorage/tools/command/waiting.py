"""Finding out whether a command is blocked on reading its input. It reads /proc, so it blocks."""

import os
import re
import select
import struct
import termios
from collections.abc import Iterator
from contextlib import suppress
from enum import IntEnum
from typing import NamedTuple

from moorage.process import tree

_X86 = {"read": (0, 19, 275), "select": (23, 270), "poll": (7, 271), "epoll": (232, 281, 441), "sleep": (35, 230)}
_GENERIC = {"read": (63, 65, 76), "select": (72,), "poll": (73,), "epoll": (22, 441), "sleep": (101, 115)}
_NUMBERS = {"x86_64": _X86, "aarch64": _GENERIC, "riscv64": _GENERIC}.get(os.uname().machine, {})
_CALLS = {str(number): kind for kind, numbers in _NUMBERS.items() for number in numbers}
_WATCHED = re.compile(r"^tfd:\s*(\d+) events:\s*([0-9a-f]+)", re.M)
_MOST_TASKS, _MOST_DESCRIPTORS = 512, 1024


class Waiting(IntEnum):
    """How sure it is that a command waits for input."""

    NO = 0
    PERHAPS = 1
    """It would take input, but it also waits for something else, as a server or ssh does."""
    YES = 2


class Inlet(NamedTuple):
    """A command's input, as /proc names it."""

    link: str
    terminal: int
    """The number of the device, or 0 for a pipe."""
    is_output: bool = False
    """The command has no input, and this is its output, which vim then takes for its input and waits on for ever."""

    @classmethod
    def of(cls, fd: int) -> "Inlet":
        status = os.fstat(fd)
        return cls(os.ttyname(fd), status.st_rdev) if os.isatty(fd) else cls(f"pipe:[{status.st_ino}]", 0)


def asks_for_password(terminal: int) -> bool:
    """Whether a terminal takes a line without showing it."""
    with suppress(termios.error):
        return bool(termios.tcgetattr(terminal)[3] & (termios.ECHO | termios.ICANON) == termios.ICANON)
    return False


def look(leader: int, inlet: Inlet, *, has_prompt: bool) -> Waiting:
    """Looks at the system call in which each thread of a command's processes is blocked.

    Where some cannot be seen, such as sudo's or any on macOS, a terminal that `has_prompt` for a password decides.
    """
    found, is_busy, seen = Waiting.NO, False, 0
    pids = [pid for pid in tree.with_descendants({leader}) if not inlet.is_output or _is_inlet(pid, 0, inlet)]
    tasks = [(pid, task) for pid in pids for task in tree.tasks_of(pid)]
    for pid, task in tasks[:_MOST_TASKS]:
        with suppress(OSError, ValueError, OverflowError, struct.error):  # it has moved on, or is not ours to see
            number, *arguments = _text(f"/proc/{pid}/task/{task}/syscall").split()
            kind, seen = _CALLS.get(number), seen + 1
            is_busy = is_busy or number == "running" or (kind == "sleep" and task == pid)
            awaited = list(_awaited(pid, kind, [int(each, 16) for each in arguments]))
            if any(_is_inlet(pid, fd, inlet) for fd in awaited if fd == 0 or not inlet.is_output):
                has_more = len(awaited) > 1 and any(_is_network(pid, fd) for fd in awaited)
                found = max(found, Waiting.PERHAPS if has_more else Waiting.YES)
    if has_prompt and seen < max(len(tasks), 1):
        found = Waiting.YES
    return min(found, Waiting.PERHAPS) if is_busy else found


def _awaited(pid: int, kind: str | None, arguments: list[int]) -> Iterator[int]:
    """Yields the descriptors that a system call waits to read from."""
    if kind == "read":
        yield arguments[0]
    elif kind == "select" and arguments[1]:
        count = min(arguments[0], _MOST_DESCRIPTORS)
        bits = int.from_bytes(_memory(pid, arguments[1], (count + 7) // 8), "little")
        yield from (fd for fd in range(count) if bits >> fd & 1)
    elif kind == "poll":
        entries = struct.iter_unpack("ihh", _memory(pid, arguments[0], 8 * min(arguments[1], _MOST_DESCRIPTORS)))
        yield from (fd for fd, events, _ in entries if fd >= 0 and events & select.POLLIN)
    elif kind == "epoll":
        watched = _WATCHED.findall(_text(f"/proc/{pid}/fdinfo/{arguments[0]}"))
        yield from (int(fd) for fd, events in watched if int(events, 16) & select.POLLIN)


def _is_inlet(pid: int, fd: int, inlet: Inlet) -> bool:
    try:
        link = os.readlink(f"/proc/{pid}/fd/{fd}")
    except OSError:
        return False
    return link == inlet.link or (link == "/dev/tty" and tree.terminal_of(pid) == inlet.terminal != 0)


def _is_network(pid: int, fd: int) -> bool:
    path = f"/proc/{pid}/fd/{fd}"
    return os.readlink(path).startswith("socket:") and os.getxattr(path, "system.sockprotoname").startswith(b"TCP")


def _text(path: str) -> str:
    with open(path, encoding="ascii") as file:
        return file.read(128 * _MOST_DESCRIPTORS)


def _memory(pid: int, address: int, size: int) -> bytes:
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as file:
        return os.pread(file.fileno(), size, address)
