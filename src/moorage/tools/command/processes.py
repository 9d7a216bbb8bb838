"""A thread's running commands, with their input and output."""

import asyncio
import codecs
import os
import random
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from typing import Any, Literal

from moorage.domain.errors import InvalidInputError
from moorage.domain.items import CommandRun
from moorage.domain.settings import Sandbox
from moorage.process.child import Program, Spawner
from moorage.process.terminal import open_terminal
from moorage.runtime.streams import Reader, Writer
from moorage.tools.command.waiting import Inlet, Waiting, asks_for_password, look
from moorage.tools.output.display import Display
from moorage.tools.output.excerpt import Excerpt
from moorage.tools.output.recording import PATIENCE
from moorage.tools.output.spill import Spill
from moorage.wire.screen import COLUMNS, ROWS, Screen

MAX_RUNNING = 32
STREAMED_BYTES = 256 * 1024
"""How much of a command's output is streamed during its first call, and after that in each `_STREAM_SECONDS`."""
INTERRUPT, END_OF_INPUT = "\x03", "\x04"

session_ids = count(random.randrange(1000, 90_000))  # so that an id from before a restart names nothing

Input = Literal["none", "pipe", "terminal"]

_FIRST_LOOK_SECONDS, _SLOWEST_LOOK_SECONDS = 0.2, 1.0
_LONGEST_LINE = _TAIL_BYTES = 4096
_STREAM_SECONDS = 5
_GAP = "\n[moorage: the command prints too fast, so some output is left out here.]\n"
_ENDS_OF_LINES = str.maketrans(dict.fromkeys("\r\x03\x04\x15", "\n"))  # Enter, Ctrl-C, Ctrl-D and Ctrl-U


@dataclass(frozen=True, slots=True, kw_only=True)
class Purpose:
    """What a command was started as, for judging what is typed into it later."""

    turn_id: str
    item_id: str
    command: str
    shown: str
    cwd: str
    sandbox: tuple[Sandbox, str] | None
    """The policy and the workspace that confine it."""
    grants: tuple[str, ...]
    lacks: tuple[str, ...] = ()
    """Sentences for the model on what does not work in its sandbox."""
    is_kept_inside: bool = False
    """Whether it is a line of git's, which stays confined until it has failed there."""


class RunningCommand:
    """One command's process, with its input and output. The model knows its id as a "session ID".

    The command is finished when its shell exits. Of what the shell leaves behind, only the last output is kept.
    """

    def __init__(
        self,
        ident: int,
        spawner: Spawner,
        program: Program,
        stdin: Input,
        purpose: Purpose,
        budget: int,
        spill: Spill,
        on_text: Callable[[str], None],
    ) -> None:
        self.id, self.purpose, self.stdin = ident, purpose, stdin
        self._loop = asyncio.get_running_loop()
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._on_text = on_text
        self._is_finished = self._was_interrupted = self.was_cut_short = False
        self.started_at, self._began = time.time(), self._loop.time()
        self._streamed, self._streams_anew_at = 0, float("inf")
        self._whole, self._tail = Excerpt(budget), b""
        self.published: Callable[[], dict[int, int]] = dict
        """Gives the published ports of its private localhost, if it is in one."""
        self._timeout: asyncio.TimerHandle | None = None
        self.timed_out_after: float | None = None
        self.last_turn_id = purpose.turn_id
        self._unfinished_line = ""
        to_it, from_it, stdio = _open_stdio(stdin)
        self._writer = None if to_it is None else Writer(to_it, lambda: None, stall_seconds=None)
        self._reader = Reader(from_it, self._on_data, self._on_end)
        self._display = Display(budget, spill, self._reader.wake, is_terminal=stdin == "terminal")
        self._budget, self._as_written = budget, bytearray()
        self._inlet = Inlet.of(stdio[1])._replace(is_output=True) if stdin == "none" else Inlet.of(stdio[0])
        self._terminal = from_it if stdin == "terminal" else None
        self.waiting = Waiting.NO
        """Whether it waited for input when it was last watched, and has printed and been given nothing since."""
        self.child = spawner.spawn_command(program, stdio)
        self.child.exited.add_done_callback(self._on_exit)
        self.child.gone.add_done_callback(self._on_gone)

    @property
    def exit_code(self) -> int:
        """As a shell would give it. The command must have exited."""
        code = self.child.exited.result()
        return 124 if self.timed_out_after is not None else code if code >= 0 else 128 - code

    @property
    def age_ms(self) -> int:
        return round((self._loop.time() - self._began) * 1000)

    def printed(self) -> str:
        """All its output as it was written, or the start and the end of a long one."""
        return self._whole.finish()

    def tail(self) -> str:
        """Its last lines, as a screen would show them."""
        screen = Screen(is_terminal=self.stdin == "terminal")
        lines = self._tail if len(self._tail) < _TAIL_BYTES else self._tail.partition(b"\n")[2] or self._tail
        return (screen.feed(lines) + screen.take(is_last=True)).decode(errors="replace")[-_TAIL_BYTES:]

    def end_after(self, seconds: float) -> None:
        def expire() -> None:
            self.timed_out_after = seconds
            self.child.end()

        self._timeout = self._loop.call_later(seconds, expire)

    def lines_with(self, text: str) -> str:
        """Gives the lines that typing `text` would add to or begin, since a command can be typed in pieces."""
        return self._unfinished_line + text.translate(_ENDS_OF_LINES)

    def type(self, text: str) -> None:
        """Types into the command. Without a terminal, moorage itself acts on Ctrl-C and Ctrl-D."""
        self._unfinished_line = self.lines_with(text).replace("\\\n", "").rpartition("\n")[2][-_LONGEST_LINE:]
        self.waiting = Waiting.NO if text else self.waiting
        if self.stdin != "terminal" and text == INTERRUPT:
            if self._was_interrupted or not self.child.interrupt():
                self.child.end()
            self._was_interrupted = True
        elif self._writer and self.stdin != "terminal" and text.endswith(END_OF_INPUT):
            self._writer.write(text[:-1].encode())
            self._writer.close_when_sent()
        elif self._writer and text:
            self._writer.write(text.encode())

    async def watch(self, seconds: float, question: Callable[[], asyncio.Future[Any] | None]) -> tuple[str, str, bool]:
        """Waits for the command to exit or to want input, for up to `seconds`.

        Returns the new output as it is drawn for the model, the same as viewers get it, and whether it is the last.
        Viewers get it as it was written, colours included, unless it has to be cut.
        If the time ends during a `question` that the command may be waiting for, it starts anew with the answer.
        Raises SpawnError.
        """
        await self.child.wait_launched()
        await self._wait(seconds)
        while not self.child.exited.done() and (asked := question()):
            await asyncio.wait([self.child.exited, asked], return_when=asyncio.FIRST_COMPLETED)
            await self._wait(seconds)
        self._streams_anew_at = min(self._streams_anew_at, self._loop.time())
        if has_exited := self.child.exited.done():
            self._on_exit(None)
        written, self._as_written = self._as_written, bytearray()
        drawn = await self._display.take(is_last=has_exited)
        return drawn, written.decode(errors="replace") if len(written) <= self._budget else drawn, has_exited

    def discard_output(self) -> None:
        self._is_finished = True
        self._display.discard()

    async def _wait(self, seconds: float) -> None:
        """Ends early if two looks in a row find the command waiting, unless the model knows that and waits anyway."""
        end, pause, is_known = self._loop.time() + seconds, _FIRST_LOOK_SECONDS, self.waiting is Waiting.YES
        while (left := end - self._loop.time()) > 0:
            size = self._display.size
            if (await asyncio.wait([self.child.exited], timeout=min(pause, left)))[0]:
                return
            found = await self._look() if size == self._display.size or left <= pause else Waiting.NO
            is_known = is_known and not self._display.size
            was, self.waiting = self.waiting, found
            if was is found is Waiting.YES and not is_known:
                return
            is_new = found is Waiting.YES and not is_known
            pause = _FIRST_LOOK_SECONDS if is_new else min(pause * 1.5, _SLOWEST_LOOK_SECONDS)

    async def _look(self) -> Waiting:
        if self.child.pid is None:
            return Waiting.NO
        has_prompt = self._terminal is not None and asks_for_password(self._terminal)
        return await asyncio.to_thread(look, self.child.pid, self._inlet, has_prompt=has_prompt)

    def _on_data(self, data: bytes) -> None:
        self._tail = (self._tail + data[-_TAIL_BYTES:])[-_TAIL_BYTES:]
        if self._is_finished:
            return
        self.waiting = Waiting.NO
        self._whole.add(data)
        self._display.add(data)
        if len(self._as_written) <= self._budget:
            self._as_written += data
        if self._display.is_behind:
            self._reader.rest(PATIENCE)
        self._stream(data)

    def _stream(self, data: bytes) -> None:
        if (now := self._loop.time()) >= self._streams_anew_at:
            if self._streamed < 0:
                self._on_text(_GAP)
            self._streamed, self._streams_anew_at = 0, now + _STREAM_SECONDS
        if not 0 <= self._streamed < STREAMED_BYTES:
            self._streamed = -1  # something has been left out
            return
        self._streamed += len(data)
        if text := self._decoder.decode(data):
            self._on_text(text)

    def _on_end(self) -> None:
        self._terminal = None

    def _on_exit(self, _: object) -> None:
        self._reader.read_what_is_left()
        self._is_finished = True
        if self._timeout:
            self._timeout.cancel()
        if self._writer:
            self._writer.close()

    def _on_gone(self, _: object) -> None:
        self._on_exit(None)
        self._reader.close()
        self._on_end()


class RunningCommands:
    """The commands of one thread, which may outlast the turn that started them."""

    def __init__(self, spawner: Spawner, follow: Callable[[RunningCommand, CommandRun], None]) -> None:
        """`follow` is given each command of which something still runs when its first call returns, with that call."""
        self._spawner, self.follow = spawner, follow
        self._unread: dict[int, RunningCommand] = {}
        self._alive: set[RunningCommand] = set()
        self.hindered: deque[tuple[str, str]] = deque(maxlen=MAX_RUNNING)
        """The latest lines of git's that the sandbox may have made fail, each with its directory."""

    def start(
        self,
        ident: int,
        program: Program,
        stdin: Input,
        purpose: Purpose,
        budget: int,
        spill: Spill,
        on_text: Callable[[str], None],
    ) -> RunningCommand:
        """Starts a command, whose output is cut to `budget` bytes. Raises OSError, also if too many are running."""
        if len(self._unread) >= MAX_RUNNING:
            if finished := next((each for each in self._unread.values() if each.child.exited.done()), None):
                self.forget(finished)
            else:
                ids = ", ".join(map(str, self._unread))
                raise OSError(f"{MAX_RUNNING} commands are already running; end one with write_stdin: {ids}")
        running = RunningCommand(ident, self._spawner, program, stdin, purpose, budget, spill, on_text)
        self._unread[running.id] = running
        self._alive.add(running)
        running.child.gone.add_done_callback(lambda _: self._alive.discard(running))
        return running

    def find(self, ident: int) -> RunningCommand:
        if ident not in self._unread:
            ids = ", ".join(map(str, self._unread)) or "none"
            raise InvalidInputError(f"session {ident} has ended, or never was; the open sessions are: {ids}")
        return self._unread[ident]

    def forget(self, running: RunningCommand) -> None:
        self._unread.pop(running.id, None)
        running.discard_output()

    def end(self, turn_id: str | None = None) -> None:
        """Ends all that the turn started or typed into, or with None everything, background jobs included."""
        for running in {*self._alive, *self._unread.values()}:
            if turn_id in (None, running.last_turn_id):
                running.was_cut_short = True
                running.child.end()
                self.forget(running)


def _open_stdio(stdin: Input) -> tuple[int | None, int, tuple[int, int, int]]:
    """Returns our end of the command's input, our end of its output, and its own three descriptors."""
    if stdin == "terminal":
        return open_terminal(ROWS, COLUMNS)
    from_it, its_out = os.pipe()
    its_in, to_it = os.pipe() if stdin == "pipe" else (os.open(os.devnull, os.O_RDONLY), None)
    return to_it, from_it, (its_in, its_out, os.dup(its_out))
