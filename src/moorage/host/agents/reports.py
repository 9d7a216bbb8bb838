"""Giving a child's results to its parent.

The result of a turn is a duty in the child's log from the turn's start. Once the turn has ended, the result is
delivered to the parent under a key of that turn's, and only then is the duty struck out. So a crash at any point leads
to another try by whoever loads the child, and the parent takes only the first.
"""

import asyncio
import logging
from contextlib import ExitStack, suppress

from moorage.domain.agents import AgentState
from moorage.domain.commands import Halt, NoteReported
from moorage.domain.deliveries import delivery, result_key, tagged
from moorage.domain.errors import MoorageError, NotFoundError, OwnedElsewhereError, StoreError, explained
from moorage.domain.fences import Admit
from moorage.domain.items import AgentMessage
from moorage.domain.settings import ClientContext, SettingsChange
from moorage.domain.state import Kind, Summary, Turn
from moorage.host.agents.tree import children_of
from moorage.host.host import Host
from moorage.host.thread.thread import Thread
from moorage.runtime.tasks import Tasks

log = logging.getLogger(__name__)

_LONGEST_RESULT = 32_000
_RETRY_SECONDS = 1


class Reports:
    """Delivers the results that this process's children owe, and loads the children that a crash has left with work."""

    def __init__(self, host: Host, tasks: Tasks) -> None:
        self._host, self._tasks = host, tasks
        self._reporting: set[Thread] = set()

    def send(self, child: Thread) -> None:
        """Begins to deliver what a child owes, which keeps it loaded."""
        if child not in self._reporting and _owed(child):
            self._reporting.add(child)
            (hold := ExitStack()).enter_context(child.in_use())
            self._tasks.start(self._send_all(child)).add_done_callback(lambda _: hold.close())

    async def adopt(self, parent: Thread) -> None:
        """Loads the children that have work and no client, with their parent's."""
        for child, status in await children_of(self._host, [parent.id]):
            loaded = self._host.find(child.id)
            is_bereft = loaded.client.is_absent and not parent.client.is_absent if loaded else status == "not_loaded"
            if child.waiting and is_bereft:
                try:
                    await self._host.resume_thread(parent.client, child.id, SettingsChange())
                except (NotFoundError, OwnedElsewhereError, StoreError):
                    continue
                except MoorageError as error:
                    if not (parent.client.is_absent or self._host.is_closing):
                        await self._give_up(parent, child, error)

    async def reload(self, thread: Thread) -> None:
        """Loads a thread again that was unloaded with a duty, as when the end of its turn could not be stored."""
        while not self._host.is_closing:
            await asyncio.sleep(_RETRY_SECONDS)
            with suppress(StoreError):
                await self._host.resume_thread(thread.client, thread.id, SettingsChange())
                return

    async def _give_up(self, parent: Thread, child: Summary, error: MoorageError) -> None:
        """Tells a parent of a child that cannot be loaded, for which it would otherwise wait for ever."""
        state = AgentState("errored", f"It could not be loaded again. {explained(error)}", str(child.updated_ms))
        await parent.engine.submit(_notification(child.id, state, child.updated_ms))
        await self._host.submit(parent.client, child.id, Halt(is_total=True))

    async def _send_all(self, child: Thread) -> None:
        assert child.state.parentage
        parent_id, has_failed = child.state.parentage.parent_id, False
        try:
            while turn := _owed(child):
                try:
                    news = _notification(child.id, await _result(child, turn), turn.started_ms)
                    with suppress(NotFoundError):  # the parent has been deleted
                        await self._deliver(child.client, parent_id, news)
                    await child.engine.submit(NoteReported(turn.id))
                except MoorageError as error:
                    if not has_failed:
                        log.warning("the result of thread %s waits for its parent: %s", child.id, error)
                    has_failed = True
                    await asyncio.sleep(0 if self._host.is_closing else _RETRY_SECONDS)
        finally:
            self._reporting.discard(child)

    async def _deliver(self, client: ClientContext, parent_id: str, news: Admit) -> None:
        """Wakes the parent with the child's client, which was the parent's. Failing that, the news waits in its log."""
        parent = self._host.find(parent_id)
        if parent is None or parent.client.is_absent:
            try:
                parent = await self._host.resume_thread(client, parent_id, SettingsChange())
            except (StoreError, OwnedElsewhereError):
                raise
            except MoorageError:  # it is archived, or cannot be loaded
                await self._host.submit(client, parent_id, news)
                return
        await parent.engine.submit(news)


def _owed(child: Thread) -> Turn | None:
    """Gives the oldest turn whose result is this process's to deliver."""
    turns = map(child.state.turns.get, child.state.duties) if child.is_open and child.engine.runs_here else ()
    return next((each for each in turns if each and each.outcome), None)


async def _result(child: Thread, turn: Turn) -> AgentState:
    nickname = child.state.parentage.nickname if child.state.parentage else None
    if turn.outcome != "completed":
        return AgentState("errored", turn.error, turn.id, nickname)
    said = [place for place in turn.places.values() if place.kind is Kind.AGENT_MESSAGE][-1:]
    items = [item async for stretch in child.transcript().read([(turn, said)]) for item in stretch.items]
    answer = next((item.text for item in items if isinstance(item, AgentMessage)), None)
    if answer and (excess := len(answer) - _LONGEST_RESULT) > 0:
        gap = f"\n[moorage: {excess} characters are left out here. Ask the agent for what you need.]\n"
        answer = answer[: _LONGEST_RESULT // 2] + gap + answer[-_LONGEST_RESULT // 2 :]
    return AgentState("completed", answer, turn.id, nickname)


def _notification(child_id: str, state: AgentState, since_ms: int) -> Admit:
    assert state.turn_id
    facts = {"agent_path": child_id, "nickname": state.nickname, "status": state.for_model}
    return delivery("agent", result_key(child_id, state.turn_id), tagged("subagent_notification", facts), since_ms)
