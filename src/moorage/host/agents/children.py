"""Starting a thread's sub-agents, and reaching them. `tools/builtin/agents.py` describes the methods."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from itertools import count

from msgspec.structs import replace

from moorage.domain import events as e
from moorage.domain.agents import SOURCE, AgentState, Parentage
from moorage.domain.commands import Halt, Steer
from moorage.domain.errors import InvalidInputError, NotFoundError
from moorage.domain.forks import editor_servers
from moorage.domain.ids import new_id
from moorage.domain.items import AgentCall, UserMessage
from moorage.domain.settings import SettingsChange, ThreadSettings
from moorage.host.agents.status import state_of
from moorage.host.host import Host
from moorage.host.news import News, ThreadAmended, ThreadStatusChanged
from moorage.host.registry import IdempotentCreate
from moorage.host.thread.beginning import Parent
from moorage.host.thread.settings import changed
from moorage.host.thread.thread import Thread
from moorage.tools.builtin.agents import Input, Spawn, spawned

MOST_OPEN = 256
_LOOK_SECONDS = 5
_NICKNAMES = "Sloop Ketch Yawl Skiff Dory Cutter Gig Punt Dhow Coble Lugger Wherry Brig Scow Sampan Coracle"
_BRIEFING = (
    "You are {}, a sub-agent. Another agent has given you a task, and gets only your last message, so put your whole "
    "result there. Others may be working in the same files: leave their changes alone."
)


class TurnChildren:
    """The children of a thread, for one of its turns. `settings` are those that the turn runs with."""

    def __init__(self, host: Host, parent: Thread, settings: ThreadSettings) -> None:
        self._host, self._parent, self._settings, self.parent_id = host, parent, settings, parent.id
        self.roles: Mapping[str, str] = {"default": "Any task."}

    def find(self, target: str, *, even_closed: bool = False) -> str:
        children, wanted = self._parent.state.children, target.strip().casefold()
        found = next((key for key, it in children.items() if wanted in (key, (it.nickname or key).casefold())), None)
        if found is None:
            known = ", ".join([key for key, it in children.items() if it.is_open][-20:]) or "none"
            raise InvalidInputError(f"{target!r} is not an agent that this thread has started; its open ones: {known}")
        if not (even_closed or children[found].is_open):
            raise InvalidInputError(f"agent {found} is closed; call resume_agent first")
        return found

    async def spawn(self, call: AgentCall, asked: Spawn) -> AgentCall:
        parent, state, (child_id,) = self._parent, self._parent.state, call.receivers
        if sum(each.is_open for each in state.children.values()) > MOST_OPEN:
            raise InvalidInputError(f"{MOST_OPEN} agents are open. Close those that have finished, with close_agent.")
        above = state.parentage.ancestors if state.parentage else ()
        parentage = Parentage(ancestors=(*above, parent.id), nickname=self._nickname(), role=asked.agent_type or None)
        settings = self._settings_for(asked, parentage)
        created = e.ThreadCreated(settings, SOURCE, is_ephemeral=state.is_ephemeral, parentage=parentage)
        # The task is stored with the thread, so no crash leaves a child that has nothing to do.
        first: list[e.Event] = [e.InputAdmitted(new_id(), call.id, "", UserMessage(new_id(), asked.content))]
        origin = None
        if asked.fork_context:
            assert state.active
            origin = Parent(parent.journal.log, state, state.active.places[call.id].seq - 1)
            created = replace(created, forked_from=parent.id, lineage=state.lineage)
        else:
            first = [*editor_servers(state), *first]
        once = IdempotentCreate(child_id, call.id, first)
        child = await self._host.create(parent.client, parent.config, created, origin, once, asked.worktree)
        place = child.state.worktree if asked.worktree else None
        where = {"worktree": place.path, "branch": place.branch} if place else {}
        return replace(
            call,
            output=spawned(child_id, parentage.nickname, **where),
            states={child_id: AgentState("pending_init", nickname=parentage.nickname)},
            model=settings.model,
            effort=settings.effort,
        )

    async def send(self, child_id: str, key: str, given: Input, *, interrupts: bool) -> str:
        child = await self._host.resume_thread(self._parent.client, child_id, SettingsChange())
        message = UserMessage(new_id(), given.content)
        if (active := child.state.active) and interrupts:
            child.engine.abandon(active.id)
        elif active:
            with suppress(InvalidInputError):  # the turn has ended meanwhile, or has too much to read
                await child.engine.submit(Steer(active.id, message))
                return active.id
        return await child.admit(key, message)

    async def wait(self, child_ids: tuple[str, ...], seconds: float) -> dict[str, AgentState]:
        due, has_news, states = set(child_ids), asyncio.Event(), dict.fromkeys(child_ids, AgentState("running"))
        deadline = (now := asyncio.get_running_loop().time)() + seconds

        def hear(news: News) -> None:
            if isinstance(news, ThreadStatusChanged | ThreadAmended) and news.thread_id in states:
                due.add(news.thread_id)
                has_news.set()

        unsubscribe = self._host.subscribe(hear)
        try:
            while True:
                while due:
                    key = due.pop()
                    states[key] = await self._as_parent_has_it(key)
                if now() >= deadline or any(each.is_final for each in states.values()):
                    return states
                has_news.clear()
                try:
                    await asyncio.wait_for(has_news.wait(), min(deadline - now(), _LOOK_SECONDS))
                except TimeoutError:  # another process may run them, or their input may have been withdrawn
                    due.update(child_ids)
        finally:
            unsubscribe()

    async def state_of(self, child_id: str) -> AgentState:
        return await state_of(self._host, child_id)

    async def stop(self, child_id: str) -> None:
        with suppress(NotFoundError):
            await self._host.submit(self._parent.client, child_id, Halt(is_total=True))

    async def _as_parent_has_it(self, child_id: str) -> AgentState:
        known = self._parent.state.children[child_id]
        return await self.state_of(child_id) if known.is_open else AgentState("shutdown", nickname=known.nickname)

    def _nickname(self) -> str:
        taken = {each.nickname for each in self._parent.state.children.values()}
        names = (name if lap == 1 else f"{name} {lap}" for lap in count(1) for name in _NICKNAMES.split())
        return next(name for name in names if name not in taken)

    def _settings_for(self, asked: Spawn, parentage: Parentage) -> ThreadSettings:
        config, own = self._parent.config, self._settings
        change = SettingsChange(
            model=asked.model or config.agents.model,
            provider=asked.provider or None,
            effort=asked.reasoning_effort or config.agents.effort,
        )
        instructions = "\n\n".join(filter(None, (own.developer_instructions, _BRIEFING.format(parentage.nickname))))
        return replace(changed(own, change, config, own.cwd), developer_instructions=instructions)
