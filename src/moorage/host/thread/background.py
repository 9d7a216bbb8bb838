"""A thread's background commands: those that outlive their call, and what a shell leaves behind with `&`."""

import asyncio
import logging
from functools import partial

from msgspec.structs import replace

from moorage.domain.background import BackgroundCommand, named, note_for_model, with_fate
from moorage.domain.command_line import without_shell
from moorage.domain.commands import EndCommand
from moorage.domain.events import CommandEnd, Event, Notice
from moorage.domain.items import CommandRun
from moorage.host.thread.thread import Thread
from moorage.process.child import Spawner
from moorage.process.footprint import Footprint, footprints
from moorage.tools.command.processes import RunningCommand, RunningCommands
from moorage.wire.codec import valid_text

log = logging.getLogger(__name__)

_DYING_SECONDS = 3
"""The keeper sends SIGKILL after two."""
_LEFTOVER_SECONDS = 0.5
"""What is gone this soon after its shell costs no record."""


class Background:
    """Follows, lists and stops them. Each one's end passes through `_record`, which tells the user and the model."""

    def __init__(self, spawner: Spawner, thread: Thread) -> None:
        self._thread = thread
        self.commands = RunningCommands(spawner, self._follow)
        self.running: dict[RunningCommand, CommandRun] = {}
        """Each with its item as it was last recorded."""
        self._fates: dict[RunningCommand, str] = {}
        """What the user and the model are to be told of those that are being stopped."""
        self._noted: set[RunningCommand] = set()
        """Those whose leftovers the log knows of."""

    async def listed(self) -> list[BackgroundCommand]:
        running = list(self.running.items())
        found = await asyncio.to_thread(footprints, [each.child for each, _ in running]) if running else []
        return [self._described(*each, used) for each, used in zip(running, found, strict=True)]

    async def stop_for_user(self, only: str | None) -> bool:
        chosen = [each for each in self.running if only in (None, str(each.id))]
        self._end(chosen, "by the user")
        await self._recorded(chosen)
        return bool(chosen)

    def end_all(self, why: str) -> None:
        self._end(list(self.running), why)

    def end_reverted(self) -> None:
        """Ends the commands of turns that were taken back, which neither a viewer nor the model knows any more."""
        turns = self._thread.state.turns
        self._end([each for each in self.running if each.purpose.turn_id not in turns], "because its turn was undone")

    def abandon(self) -> None:
        """Records nothing more, since this process has lost the log. The next owner closes the items."""
        self.running.clear()

    async def close(self) -> None:
        """Ends them all, and waits until that is in the log."""
        why = "with its thread or the daemon"
        if self._thread.keepalive.has_expired:
            seconds = self._thread.config.background_unload_delay
            why = f"after {seconds:g} s with no client (background_unload_delay_secs)"
        self.end_all(why)
        await self._recorded(list(self.running))

    def _described(self, running: RunningCommand, item: CommandRun, used: Footprint) -> BackgroundCommand:
        published = running.published()
        return BackgroundCommand(
            id=str(running.id),
            thread_id=self._thread.id,
            item_id=item.id,
            command=without_shell(item.command),
            cwd=item.cwd,
            pid=used.pid,
            started_at=int(running.started_at),
            ports=tuple(published.get(port, port) for port in used.ports),
            published={str(port): published[port] for port in used.ports if port in published},
            memory_bytes=used.memory_bytes,
            output=running.tail(),
            has_exited=running.child.exited.done(),
            kept_seconds=self._thread.config.background_unload_delay,
        )

    def _end(self, chosen: list[RunningCommand], why: str) -> None:
        for each in chosen:
            self._fates.setdefault(each, f"stopped {why}")
            each.child.end()

    async def _recorded(self, chosen: list[RunningCommand]) -> None:
        if chosen:
            await asyncio.wait([each.child.gone for each in chosen], timeout=_DYING_SECONDS)
            await self._thread.journal.settled()

    def _follow(self, running: RunningCommand, item: CommandRun) -> None:
        """Takes over a command whose first call is returning. That call is submitted before these callbacks run."""
        self.running[running] = item
        if item.goes_on:
            running.child.exited.add_done_callback(partial(self._exited, running))
        running.child.exited.add_done_callback(partial(self._await_leftovers, running))
        running.child.gone.add_done_callback(partial(self._gone, running))

    def _exited(self, running: RunningCommand, _: object) -> None:
        if (item := self.running.get(running)) is None:
            return
        code, fate = running.exit_code, self._fates.pop(running, None)
        item = replace(
            item,
            status="failed" if code else "completed",
            output="",
            printed=running.printed(),
            exit_code=code,
            duration_ms=running.age_ms,
            goes_on=False,
        )
        if running.timed_out_after is not None:  # the model set that limit, and hears of it when it looks
            item = with_fate(item, f"timed out after {running.timed_out_after:g} s")
        elif fate or running.was_cut_short:  # the model hears of an interrupt with its turn's end
            item = with_fate(item, f"was {fate or 'stopped because its turn was cut short'}")
        self.running[running] = item
        # What a shutdown cuts off is news for the next daemon, but what somebody has stopped wakes nobody.
        wakes = item.wakes and (self._thread.is_shut_down or not (fate or running.was_cut_short))
        output = valid_text(running.tail()) if wakes else None
        self._record(CommandEnd(running.purpose.turn_id, item), fate and f"was {fate}", output)

    def _await_leftovers(self, running: RunningCommand, _: object) -> None:
        """Puts in the log that a shell has left jobs, so that the next owner can tell of them after a crash."""

        def note() -> None:
            if item := self.running.get(running):
                self._noted.add(running)
                self._record(CommandEnd(running.purpose.turn_id, item, is_of_leftovers=True, has_leftovers=True), None)

        timer = asyncio.get_running_loop().call_later(_LEFTOVER_SECONDS, note)
        running.child.gone.add_done_callback(lambda _: timer.cancel())

    def _gone(self, running: RunningCommand, _: object) -> None:
        item, fate = self.running.pop(running, None), self._fates.pop(running, None)
        if item and fate:
            fate = f"left jobs that were {fate}"
            item = with_fate(replace(item, session=running.id), fate)
        if item and (fate or running in self._noted):
            self._record(CommandEnd(running.purpose.turn_id, item, is_of_leftovers=True), fate)
        self._noted.discard(running)
        self._thread.update()

    def _record(self, end: CommandEnd, fate: str | None, output: str | None = None) -> None:
        """Commits an end. `fate` says what was done to a command that did not end by itself."""

        def check(stored: asyncio.Future[list[Event]]) -> None:
            if error := stored.exception():
                log.warning("the end of a command of thread %s was not stored: %s", self._thread.id, error)
                self._tell(f"The command {named(end.item)} has ended, but that could not be stored. {error}")

        notes = (note_for_model(end.item, fate),) if fate else ()
        self._thread.journal.submit(EndCommand(end, notes, output)).add_done_callback(check)
        if fate:
            self._tell(f"The command {named(end.item)} {fate}.")

    def _tell(self, text: str) -> None:
        self._thread.tell(Notice(valid_text(text), is_aside=True))
