"""The rows of `moorage ps`: what is running, and why."""

from msgspec import Struct

from moorage.pool.group import Group
from moorage.pool.key import Launch
from moorage.pool.sharing import SharingMode, SharingVerdict
from moorage.pool.slot import Slot
from moorage.wire.codec import valid_text


class ServerStatus(Struct, kw_only=True):
    """A row of `moorage ps --json`, and so public: add fields, never change one."""

    name: str
    state: str
    pid: int | None = None
    memory_bytes: int | None = None
    holders: list[str] = []
    sharing: str = SharingMode.UNDECIDED
    reason: str = "no thread has used it yet"
    last_error: str | None = None
    command: str | None = None
    cwd: str | None = None
    url: str | None = None
    environment: str | None = None
    log: str | None = None
    started_for: str | None = None
    withheld: dict[str, str] = {}
    agents: list[str] = []
    relay_pids: list[int] = []
    differs_in: list[str] = []
    runs: str | None = None
    """What runs in place of `command`, where that is an npx or uvx line."""
    scope: str | None = None
    copies_spared: int = 0
    failure: str | None = None
    """It is "crashed" or "failed to start", if that is how its last run ended and no other has begun."""


def row(group: Group, slot: Slot) -> ServerStatus:
    server, holders = group.server, [lease.holder for lease in slot.holders.values()]
    environment = server.launch.definition.environment
    verdict = group.verdict(
        sharing_on=not holders or any(holder.sharing_on for holder in holders),
        is_for_agent=bool(holders) and all(lease.is_agents for lease in slot.holders.values()),
    )
    if slot.is_private and holders and verdict.mode is SharingMode.COPY_ON_WRITE:
        who = "agent" if any(lease.is_agents for lease in slot.holders.values()) else "thread"
        verdict = SharingVerdict(SharingMode.PRIVATE, f"copy on write: its {who} called a tool that is not read-only")
    return ServerStatus(
        name=server.name,
        state=slot.state.phase,
        pid=slot.connection.pid if slot.connection else None,
        holders=[holder.label for holder in holders],
        sharing=verdict.mode,
        reason=verdict.reason,
        last_error=slot.last_error or (None if slot.is_private else group.last_error),
        command=server.command_line,
        cwd=None if server.access else valid_text(server.directory),
        url=server.url,
        environment=environment.name if environment else None,
        log=valid_text(server.log.path),
        started_for=slot.started_for if slot.connection else None,
        withheld=_withheld(group, slot),
        agents=[lease.holder.label for lease in slot.holders.values() if lease.is_agents],
        relay_pids=[lease.relay_pid for lease in slot.holders.values() if lease.relay_pid],
        runs=server.direct_line,
        scope=None if server.access else "machine" if _is_machine_wide(server.launch) else "workspace",
        copies_spared=_copies_spared(slot),
        failure=("failed to start" if slot.has_failed_to_start else "crashed") if slot.has_failed else None,
    )


def _is_machine_wide(launch: Launch) -> bool:
    return launch.is_machine_wide or launch.definition.scope == "machine"


def _copies_spared(slot: Slot) -> int:
    """How many more processes its holders would have started without the pool.

    An agent starts each of its servers. A thread of Codex's starts one when it calls it, and shares one that speaks
    2026-07-28 with the other threads of its workspace.
    """
    if not (live := slot.live) or not live.pid:
        return 0
    agents = sum(lease.is_agents for lease in slot.holders.values())
    is_stateless = live.catalog.greeting.is_stateless
    threads = {each.launch.workspace if is_stateless else each.id for each in slot.users if not each.is_agents}
    return max(agents + len(threads) - 1, 0)


def _withheld(group: Group, slot: Slot) -> dict[str, str]:
    from moorage.wire.schema.input import why_unusable  # a daemon that only serves the hub does without

    catalog = slot.live.catalog if slot.live else group.catalog
    reasons = dict(catalog.rejected) if catalog else {}
    for name, tool in catalog.tools.items() if catalog else ():
        if group.server.launch.definition.allows(name) and (reason := why_unusable(tool)):
            reasons[name] = reason
    for lease in slot.holders.values():
        reasons |= lease.withheld
    return reasons
