"""A chat from its first frame to its last: what is typed goes to the thread, and its events to the screen."""

import asyncio
import os
import signal
import time
from collections.abc import Awaitable
from contextlib import suppress

from rich.console import Console
from rich.text import Text

from moorage import home as files
from moorage.cli.chat.questions import ChatQuestions
from moorage.cli.chat.recent import Opened
from moorage.cli.chat.screen import Screen
from moorage.cli.chat.slash import ACTIONS, COMMAND, SUMMARIES, columns
from moorage.cli.chat.thread import OpenThread
from moorage.cli.connect.threads import error_text, short_id
from moorage.cli.ui.items import Block
from moorage.cli.ui.styled import failure, note, plain, warning
from moorage.cli.ui.terminal import one_line
from moorage.client import AppServer, ClientError, Event, EventsMissed
from moorage.client.waiting import DaemonWatch
from moorage.domain.errors import InvalidInputError, MoorageError
from moorage.runtime.tasks import Tasks

_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_TICK_SECONDS = 0.2
_MOST_UNSENT = 64
_LAST_SEND_SECONDS = 5
_WORDLESS = ("new", "compact", "status", "quit", "exit")


class TerminalChat:
    """One run of the chat, which joins a screen to the thread that is open.

    Three tasks run beside the screen: one passes the server's events to the transcript, one carries out what was typed,
    and one ticks. The chat ends when the person leaves or any of the three ends.
    """

    def __init__(
        self, server: AppServer, screen: Screen, questions: ChatQuestions, opened: Opened, *, has_daemon: bool
    ) -> None:
        self._server, self._screen, self._questions, self._has_daemon = server, screen, questions, has_daemon
        self._thread = OpenThread(server, screen, questions, opened)
        self._typed: asyncio.Queue[str] = asyncio.Queue(_MOST_UNSENT)
        self._side_calls = Tasks()
        self._wants_interrupt = self._is_carrying_out = False
        self._watch = DaemonWatch(files.find_home() if has_daemon else None, self._warn)
        screen.listener = self

    async def run(self, prompt: str) -> None:
        """Runs the chat until the person leaves. `prompt`, unless it is empty, is sent first."""
        await self._thread.change()
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGINT, self.interrupt)  # Ctrl-C is a signal only while a form is open
        for number in (signal.SIGHUP, signal.SIGTERM):
            loop.add_signal_handler(number, self._leave)
        if prompt:
            self._typed.put_nowait(f" {prompt}")
        workers = [asyncio.create_task(each) for each in (self._listen(), self._take_typed(), self._tick())]
        for worker in workers:
            worker.add_done_callback(lambda _: self._leave())
        try:
            await self._screen.run()
            self._questions.end()
            for worker in workers:
                if worker.done():
                    worker.result()
            with suppress(TimeoutError):  # what was typed just before leaving
                await asyncio.wait_for(self._typed.join(), _LAST_SEND_SECONDS)
        finally:
            for worker in workers:
                worker.cancel()
            await self._side_calls.close()
            self._thread.leave(turn_goes_on=self._has_daemon, is_asking=self._questions.is_open)
            self._screen.print_waiting()

    def submit(self, text: str) -> None:
        if text.rstrip().lower() in ("/quit", "/exit"):
            self._screen.leave()
        elif self._typed.full():
            self._thread.transcript.print([failure("moorage has not taken the earlier messages yet. Try again soon.")])
        else:
            self._typed.put_nowait(text)

    def interrupt(self) -> bool:
        transcript = self._thread.transcript
        if transcript.turn_id:
            self._side_calls.start(self._quietly(self._server.interrupt_turn(self._thread.id, transcript.turn_id)))
        else:
            self._wants_interrupt = bool(transcript.steers)  # the turn is about to begin
        return bool(transcript.turn_id or transcript.steers)

    def complete(self, draft: str) -> str:
        names = [usage.split()[0] + " " for usage in _fitting(draft)]
        return os.path.commonprefix(names) if names else draft  # noqa: RUF071 - these are no paths

    def advance(self, console: Console) -> None:
        self._thread.transcript.advance(console)

    def moving(self, draft: str) -> Block:
        if fitting := _fitting(draft):
            return [Text(), *columns((usage, SUMMARIES[usage]) for usage in fitting)]
        return self._thread.transcript.moving()

    def status(self) -> Text:
        thread, transcript = self._thread, self._thread.transcript
        if self._questions.is_open:
            return Text("A question waits for a pause in your typing", "yellow")
        if transcript.turn_id:
            spinner = _SPINNER[int(time.monotonic() / _TICK_SECONDS) % len(_SPINNER)]
            return Text.assemble((f"{spinner} {transcript.activity()}", "cyan"), (" · Ctrl-C interrupts", "dim"))
        facts = [thread.model, thread.sandbox, thread.name or "/help"]
        if (usage := transcript.usage) and usage["modelContextWindow"]:
            facts.insert(2, f"{usage['last']['totalTokens'] / usage['modelContextWindow']:.0%} of context")
        return plain(one_line(" · ".join(facts), 300), "dim")

    def _leave(self) -> None:
        self._questions.end()  # an open form would keep the terminal
        self._screen.leave()

    async def _listen(self) -> None:
        async for event in self._server.events():
            self._watch.reset()
            if event.thread_id in (None, self._thread.id):
                self._thread.transcript.hear(event)
                self._hear(event)
                self._screen.refresh()

    def _hear(self, event: Event) -> None:
        thread, transcript = self._thread, self._thread.transcript
        if isinstance(event, EventsMissed):
            transcript.print([warning("The terminal fell behind. `moorage threads show` has what it missed.")])
        elif event.kind == "turn/started":
            self._side_calls.start(self._quietly(thread.change()))
            if self._wants_interrupt:
                self._wants_interrupt = False
                self.interrupt()
        elif event.kind == "thread/name/updated":
            thread.name = event.raw["threadName"]
            transcript.print([note(f"The thread is now named {thread.name}.")])
        elif event.kind == "thread/closed":
            thread.is_closed, transcript.turn_id = True, None
        elif event.kind == "thread/archived":
            back = f"moorage threads unarchive {short_id(thread.id)}"
            transcript.print([warning(f"This thread was archived. `{back}` brings it back, and /new starts another.")])
        elif event.kind == "thread/deleted":
            transcript.print([warning("This thread was deleted. /new starts another.")])

    async def _take_typed(self) -> None:
        """Carries out what was typed, a line at a time, so that a message follows the command typed before it."""
        while True:
            text = await self._typed.get()
            self._is_carrying_out = True
            try:
                await self._carry_out(text)
            except (ClientError, MoorageError) as error:
                self._wants_interrupt = False
                self._thread.transcript.print([failure(error_text(error))])
                if not COMMAND.fullmatch(text):
                    self._screen.give_back(text)
            self._is_carrying_out = False
            self._typed.task_done()
            self._screen.refresh()

    async def _carry_out(self, text: str) -> None:
        if text.startswith("!"):
            await self._thread.request("thread/shellCommand", command=text[1:].strip())
        elif not (command := COMMAND.fullmatch(text)):
            await self._thread.send(text.removeprefix(" ").rstrip())
        elif (name := command[1].lower()) in _WORDLESS and (command[2] or "").strip():
            raise InvalidInputError(f"/{name} takes nothing after it. Begin with a space to send that as a message.")
        elif name == "new":
            await self._start_another()
        elif name in ACTIONS:
            self._thread.transcript.print(await ACTIONS[name](self._thread, (command[2] or "").strip()))
        else:
            raise InvalidInputError(f"There is no command /{name[:50]}. See /help, or begin with a space to send it.")

    async def _start_another(self) -> None:
        """Moves the chat to a new thread, with the directory, model and permissions of the present one."""
        old = self._thread
        if self._questions.is_open:
            raise InvalidInputError("A question is waiting. Answer it first, or interrupt the turn.")
        kept = {key: old.settings[key] for key in ("model", "modelProvider", "approvalPolicy", "cwd")}
        kept |= {"config": {"default_permissions": old.profile}} if old.profile else {"sandbox": old.sandbox}
        started = await self._server.start_thread(extra=kept)
        old.leave(turn_goes_on=True)
        self._thread = OpenThread(self._server, self._screen, self._questions, Opened(started))
        self._thread.settings, self._thread.next_effort = old.settings, old.effort
        await self._server.request("thread/unsubscribe", {"threadId": old.id})
        await self._thread.change()

    async def _tick(self) -> None:
        """Turns the spinner, and watches the daemon. After `moorage daemon stop` it joins the next, but starts none."""
        known = _daemon_started()
        while True:
            await asyncio.sleep(_TICK_SECONDS if self._thread.transcript.turn_id else 2 * _TICK_SECONDS)
            if self._thread.transcript.turn_id:
                self._screen.refresh()
            if self._thread.transcript.turn_id or self._is_carrying_out:
                self._watch.look()
            else:
                self._watch.reset()
            if self._has_daemon and (started := _daemon_started()) not in (None, known):
                known = started
                self._side_calls.start(self._quietly(self._server.request("thread/loaded/list")))

    def _warn(self, text: str) -> None:
        self._thread.transcript.print([warning(text)])
        self._screen.refresh()

    async def _quietly(self, call: Awaitable[object]) -> None:
        """Awaits a call that may come too late, as when the turn has ended, and ignores its failure.

        A lost connection is for `_listen` to report.
        """
        with suppress(ClientError):
            await call
        self._screen.refresh()


def _daemon_started() -> int | None:
    """Returns when the present daemon wrote its record, or None if there is no record."""
    try:
        return os.stat(os.path.join(files.find_home(), files.RECORD)).st_mtime_ns
    except OSError:
        return None


def _fitting(draft: str) -> list[str]:
    """Returns the slash commands that the input may become."""
    return [usage for usage in SUMMARIES if draft.startswith("/") and f"{usage.split()[0]} ".startswith(draft)]
