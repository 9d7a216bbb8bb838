"""A thread's leases, which follow its configuration, its editor and its viewers between turns."""

import asyncio
from collections.abc import Callable, Mapping

from moorage.config.load import Config
from moorage.config.servers.editor import lacks_program, with_credentials
from moorage.domain.events import Notice
from moorage.domain.ids import now_ms
from moorage.domain.settings import ClientContext, ServerDefinition
from moorage.domain.state import ThreadState
from moorage.host.servers.leases import LeaseSet
from moorage.host.services import Services
from moorage.pool.holder import Holder

_UNPIN_SECONDS = 0.25
_NO_PROGRAM = (
    "The command of the editor's MCP server '{}' is not found, so the configured server of that name is used. "
    "Change that in the editor's settings."
)


class ThreadLeases(LeaseSet):
    """A LeaseSet that adds the editor's servers, and changes only while no turn is running."""

    def __init__(
        self, services: Services, state: ThreadState, config: Config, client: ClientContext, holder: Holder
    ) -> None:
        super().__init__(services, self._servers_in, client, holder)
        self._state, self.config = state, config
        self._loaded_ms, self._last_active_ms = now_ms(), state.updated_ms
        self._is_pinned = self._is_overdue = self._is_released = False
        self._passed_over: dict[str, bool] = {}
        """The editor's servers that gave way to configured ones, each with whether the user has been told."""
        self._unpinning: asyncio.TimerHandle | None = None

    def reselect(self) -> None:
        """Works out the thread's servers again: now, or when the running turn has ended."""
        self._is_overdue = bool(self._state.active)
        if not (self._is_overdue or self._is_released):
            self.move_to(self._state.settings.cwd)

    def turn_ended(self) -> None:
        if self._is_overdue:
            self.reselect()

    def pin(self, is_in_use: bool) -> None:
        """Keeps an editor's servers running while the thread is in use, and for a moment after."""
        if is_in_use and self._unpinning:
            self._unpinning.cancel()
            self._unpinning = None
        elif is_in_use and not self._is_pinned:
            self._set_pinned(True)
        elif not is_in_use and self._is_pinned and not self._unpinning:
            self._unpinning = asyncio.get_running_loop().call_later(_UNPIN_SECONDS, self._set_pinned, False)

    async def prepare_turn(self, tell: Callable[[Notice], None]) -> None:
        for name, is_told in self._passed_over.items():
            if not is_told:
                tell(Notice(_NO_PROGRAM.format(name)))
                self._passed_over[name] = True
        await super().prepare_turn(tell)

    def release(self) -> None:
        self._is_released = True
        super().release()

    def _earlier_use(self, server: str) -> int | None:
        is_earlier = self._state.servers_used.get(server, self._loaded_ms) < self._loaded_ms
        return self._last_active_ms if is_earlier else None

    def _set_pinned(self, is_pinned: bool) -> None:
        self._is_pinned, self._unpinning = is_pinned, None
        if self._state.editor_digest:
            self.reselect()

    def _servers_in(self, workspace: str) -> Mapping[str, ServerDefinition]:
        """The thread's servers. An editor's stands in for a configured namesake, unless only that could run."""
        servers = self.config.servers_in(workspace)
        if (spec := self._services.editor_specs.find(self._state.editor_digest)) is None:
            return servers
        chosen = {name: server for name, server in servers.items() if name not in spec.servers}
        for name, server in spec.servers.items():
            namesake = servers.get(name)
            is_sound = namesake and namesake.enabled and not namesake.problem
            if namesake and is_sound and lacks_program(server, workspace, self._client.env):
                chosen[name] = namesake
                self._passed_over.setdefault(name, False)
            elif self._is_pinned:
                ruled = with_credentials(self.config.for_editor(server), namesake)
                chosen[name] = self.config.allowed(ruled, workspace)
        return chosen
