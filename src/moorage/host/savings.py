"""What sharing saves against the copies that holders would have started themselves, and what the relays cost."""

from collections.abc import Sequence

from msgspec import Struct

from moorage.pool.status import ServerStatus
from moorage.process import tree


class Savings(Struct):
    """The `saved` part of `moorage ps --json`. It is public: add fields, and never change one."""

    processes: int
    memory_bytes: int
    relays: int
    relay_memory_bytes: int


def savings(servers: Sequence[ServerStatus]) -> Savings:
    """Works out the savings. Only what runs is counted, since nothing tells what another server would take."""
    spared = {row.pid: row.copies_spared for row in servers if row.pid and row.copies_spared}
    relays = {pid for row in servers for pid in row.relay_pids}
    return Savings(
        processes=sum(spared.values()),
        memory_bytes=sum(copies * tree.written_memory_of(pid) for pid, copies in spared.items()),
        relays=len(relays),
        relay_memory_bytes=sum(tree.own_memory_of(pid) or 0 for pid in relays),
    )
