"""The pool: it hands out leases, restarts servers, and lists what it holds."""

from collections import defaultdict
from collections.abc import Collection, Mapping

from moorage.config.servers.trust import trust_fingerprint
from moorage.domain.errors import ServerError
from moorage.domain.settings import ClientContext, ServerDefinition
from moorage.pool.context import PoolContext
from moorage.pool.group import Group
from moorage.pool.holder import Holder
from moorage.pool.key import Launch, differences, resolve
from moorage.pool.lease import Lease
from moorage.pool.machine import Phase
from moorage.pool.scope import directory_identity, placement
from moorage.pool.server.resolved import ResolvedServer
from moorage.pool.status import ServerStatus, row

RESTART_DRAIN_SECONDS = 30
_REMEMBERED_SERVERS = 64


class Pool:
    """Keeps one group for each sharing key, and is the way by which threads and agents get their leases."""

    def __init__(self, context: PoolContext) -> None:
        self._context = context
        self._groups: dict[str, Group] = {}
        self._dropped: dict[str, Group] = {}

    @property
    def has_calls(self) -> bool:
        return any(slot.connection and slot.connection.calls for group in self._groups.values() for slot in group.slots)

    def lease(
        self,
        definition: ServerDefinition,
        client: ClientContext,
        workspace: str,
        holder: Holder,
        held: Lease | None = None,
    ) -> Lease:
        """Returns a lease on the server. Raises ServerError for an unusable entry.

        Nothing is started, unless the catalog is missing or stale. If `held` is for the same process, it is kept, and
        takes on the definition's filters and timeouts.
        """
        if definition.problem:
            raise ServerError(definition.problem)
        found = placement(definition, client, workspace, self._context.home)
        launch = resolve(definition, client, workspace, self._context.store.secret, found)
        group = self._groups.get(launch.key)
        if group is None:
            group = self._groups[launch.key] = Group(ResolvedServer(launch, self._context), self._drop)
            if (earlier := self._dropped.pop(launch.key, None)) and earlier.common.has_failed:
                group.common.inherit_failure(earlier.common)
        group.server.launch = launch  # its timeouts are outside the key, and the latest apply
        if held and held.group is group:
            held.launch, held.definition = launch, definition
            return held
        lease = Lease(group, launch, holder)
        group.add(lease)
        return lease

    def fingerprint_of(self, workspace: str) -> tuple[object, ...]:
        """Returns a value that changes when a workspace may need other leases: it is made anew, or trust changes."""
        return workspace, directory_identity(workspace), trust_fingerprint(self._context.home)

    def restart(self, name: str) -> int:
        """Restarts every process or session of that name. Returns how many were running."""
        self.forget_failures(name)
        self._context.programs.forget(self._context.home, name)
        groups = [group for group in self._groups.values() if group.server.name == name]
        return sum(group.restart(RESTART_DRAIN_SECONDS) for group in groups)

    def forget_failures(self, name: str | None = None) -> None:
        """Lets the next use of a failed server try at once, since the user may have mended something."""
        for group in [*self._groups.values(), *self._dropped.values()]:
            if name in (None, group.server.name):
                group.forget_failures()

    def renew_outdated(self) -> None:
        """Restarts what has had its program or login changed. Calls under way get all their time."""
        for group in list(self._groups.values()):
            if any(slot.live and slot.live.catalog.fingerprint != group.server.fingerprint() for slot in group.slots):
                group.restart(None)

    def servers_among(self, pids: set[int]) -> list[ServerDefinition]:
        """Returns the servers that run as one of these processes."""
        running = [slot.connection for group in self._groups.values() for slot in group.slots if slot.connection]
        return [each.server.launch.definition for each in running if each.pid in pids]

    def status(self, configured: Mapping[str, ServerDefinition]) -> list[ServerStatus]:
        """Returns a row for each slot in use, and one for each configured server that has none."""
        slots = [(group, slot) for group in self._groups.values() for slot in group.slots]
        slots = [(group, slot) for group, slot in slots if slot.holders or slot.state.phase is not Phase.COLD]
        rows, namesakes = [row(group, slot) for group, slot in slots], defaultdict[str, list[Launch]](list)
        for group in dict.fromkeys(group for group, _ in slots):
            namesakes[group.server.name].append(group.server.launch)
        apart = {name: differences(launches) for name, launches in namesakes.items()}
        for each in rows:
            each.differs_in = apart[each.name]
        for name in configured.keys() - {each.name for each in rows}:
            definition = configured[name]
            if definition.problem or not definition.enabled:
                reason = "its entry cannot be used" if definition.problem else "its entry says enabled = false"
                rows.append(ServerStatus(name=name, state="disabled", reason=reason, last_error=definition.problem))
            else:
                last = next((each for each in reversed(self._dropped.values()) if each.server.name == name), None)
                rows.append(row(last, last.common) if last else ServerStatus(name=name, state=Phase.COLD))
        return sorted(rows, key=lambda each: each.name)

    def launches(self, configured: Mapping[str, ServerDefinition], client: ClientContext | None) -> Collection[Launch]:
        """Returns a launch for each server and workspace in use, and for each of the client's configured servers."""
        launches = [lease.launch for group in self._groups.values() for lease in group.leases.values()]
        for each in configured.values():
            if client and each.enabled and not each.problem:
                found = placement(each, client, client.cwd, self._context.home)
                launches.append(resolve(each, client, client.cwd, self._context.store.secret, found))
        return {(each.key, each.workspace): each for each in launches}.values()

    async def close(self) -> None:
        for group in list(self._groups.values()):
            for lease in list(group.leases.values()):
                lease.release()
            for slot in list(group.slots):
                slot.shut_down()
        await self._context.tasks.wait(5)
        await self._context.tasks.close()

    def _drop(self, group: Group) -> None:
        key = group.server.launch.key
        if self._groups.get(key) is group:
            del self._groups[key]
            self._dropped[key] = group
            if len(self._dropped) > _REMEMBERED_SERVERS:
                del self._dropped[next(iter(self._dropped))]
