"""What a child and all that came of it take of the machine. Without /proc, as on macOS, only its pid is known."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from moorage.process import tree
from moorage.process.child import Child

_LISTEN = "0A"


class Footprint(NamedTuple):
    """A child's pid, or else that of a process which it left behind, with the memory and the ports of them all."""

    pid: int | None
    memory_bytes: int | None
    ports: tuple[int, ...]


def footprints(children: Sequence[Child]) -> list[Footprint]:
    """Reads the process table, which blocks. Processes that have left their parent are found by their mark."""
    marks = [child.mark for child in children]
    marked = {pid: tree.mark_of(pid) for pid in tree.marked(range(min(marks), max(marks) + 1))}
    found = []
    for child in children:
        leader = None if child.exited.done() else child.pid
        pids = tree.with_descendants({pid for pid, mark in marked.items() if mark == child.mark} | {leader or 0} - {0})
        memory = sum(tree.own_memory_of(pid) or 0 for pid in pids)
        found.append(Footprint(leader or min(pids, default=None), memory or None, _ports(pids)))
    return found


def _ports(pids: set[int]) -> tuple[int, ...]:
    """The TCP ports on which these processes listen, each in its own network namespace."""
    held: set[str] = set()
    networks: dict[str, int] = {}
    for pid in pids:
        with suppress(OSError):  # it may have ended
            for fd in os.listdir(f"/proc/{pid}/fd"):
                with suppress(OSError):
                    if (target := os.readlink(f"/proc/{pid}/fd/{fd}")).startswith("socket:"):
                        held.add(target)
                        networks[os.readlink(f"/proc/{pid}/ns/net")] = pid
    ports: set[int] = set()
    for table in (Path(f"/proc/{pid}/net/{name}") for pid in networks.values() for name in ("tcp", "tcp6")):
        with suppress(OSError):
            rows = (line.split() for line in table.read_text().splitlines()[1:])
            ports |= {int(row[1][-4:], 16) for row in rows if row[3] == _LISTEN and f"socket:[{row[9]}]" in held}
    return tuple(sorted(ports))
