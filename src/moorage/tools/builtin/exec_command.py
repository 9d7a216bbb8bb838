"""The model's shell tools: exec_command, write_stdin, and the older shell_command."""

import os
import re
import shlex
from typing import Annotated

from msgspec import Meta, Struct

from moorage.domain.errors import InvalidInputError
from moorage.domain.events import CommandApproval
from moorage.domain.ids import new_question_id
from moorage.domain.items import CommandRun
from moorage.domain.state import CHARACTERS_PER_TOKEN
from moorage.providers.base import ToolSpec
from moorage.tools import approval
from moorage.tools.base import Arguments, Invocation, Origin, field, schema, typed
from moorage.tools.builtin.apply_patch import ApplyPatch
from moorage.tools.command.processes import END_OF_INPUT, INTERRUPT, Input, RunningCommand
from moorage.tools.command.runner import CommandSpec, Runner
from moorage.tools.gate import grant
from moorage.tools.patch.format import from_shell

DEFAULT_YIELD_MS = 10_000
DEFAULT_TIMEOUT_MS = 120_000
LONGEST_MS = 24 * 3600 * 1000
MAX_COMMAND_BYTES = 120_000
"""Linux takes 128 KiB in one argument."""

Milliseconds = Annotated[float, Meta(ge=0)]

_SEARCHES_ITS_INPUT = re.compile(r"\b(rg|ag|ack)\b")
_WRAPPED_PATCH = re.compile(r"""(/\S*/)?(ba|z)?sh -l?c ["']\s*(cd [^\n]*&&\s*)?apply_patch\s""")


class _Command(Struct):
    cmd: str | list[str] | None = None
    command: str | list[str] | None = None
    workdir: str = ""
    tty: bool = False
    yield_time_ms: Milliseconds | None = None
    timeout_ms: Milliseconds | None = None
    max_output_tokens: Annotated[int, Meta(ge=0)] = 0
    sandbox_permissions: str = "use_default"
    justification: str | None = None

    @property
    def line(self) -> str:
        given = self.cmd or self.command
        if not given:
            raise InvalidInputError("`cmd` is missing; give the command line as a string")
        if isinstance(given, str):
            if not _WRAPPED_PATCH.match(given):
                return given
            try:
                words = shlex.split(given)
            except ValueError:
                return given
            return words[2] if len(words) == 3 else given
        is_wrapped = len(given) == 3 and given[0].endswith("sh") and given[1] in ("-c", "-lc")
        return given[2] if is_wrapped else shlex.join(given)


class _Typing(Struct):
    session_id: int
    chars: str = ""
    yield_time_ms: Milliseconds | None = None


class ExecCommand:
    is_offered = True
    spec = ToolSpec(
        "exec_command",
        "Runs a shell command and returns its output and exit code. If it is still running after yield_time_ms, it "
        "goes on, and you get a session ID for write_stdin. Long output is cut in the middle and saved to a file.",
        schema(
            ["cmd"],
            cmd=field("string", "The command line."),
            workdir=field("string", "Where to run it. The default is the workspace."),
            tty=field("boolean", "Gives it a terminal. Use this for interactive programs."),
            yield_time_ms=field(
                "number", f"How long to wait for it. The default is timeout_ms, or {DEFAULT_YIELD_MS}."
            ),
            timeout_ms=field("number", "Ends it after this long. The default is no limit."),
            max_output_tokens=field("number", "Lowers the limit on the output that you get."),
            sandbox_permissions=field(
                "string",
                "require_escalated asks the user to run it outside the sandbox.",
                enum=["use_default", "require_escalated"],
            ),
            justification=field("string", "With require_escalated: one sentence for the user on why."),
        ),
    )

    def __init__(self, runner: Runner, patches: ApplyPatch) -> None:
        self._runner, self._patches = runner, patches

    def only_reads(self, arguments: Arguments) -> bool:
        try:
            asked = typed(arguments, _Command)
            return asked.sandbox_permissions == "use_default" and self._runner.only_reads(asked.line, self._cwd(asked))
        except InvalidInputError:
            return False

    async def prepare(self, origin: Origin, arguments: Arguments) -> Invocation:
        asked = typed(arguments, _Command)
        line, cwd = asked.line, self._cwd(asked)
        if patch := from_shell(line):
            return await self._patches.prepare_text(origin, patch[1], os.path.join(cwd, patch[0] or ""))
        if "\0" in line + cwd or len(line.encode()) > MAX_COMMAND_BYTES:
            raise InvalidInputError(f"a command can have no NUL, and up to {MAX_COMMAND_BYTES} bytes; use apply_patch")
        timeout_ms, wait_ms = self._times(asked)
        order = CommandSpec(
            line,
            cwd,
            wait_seconds=min(wait_ms, LONGEST_MS) / 1000,
            timeout_seconds=min(timeout_ms, LONGEST_MS) / 1000 if timeout_ms else None,
            stdin=_input_for(asked),
            budget=asked.max_output_tokens * CHARACTERS_PER_TOKEN,
            wants_out=asked.sandbox_permissions == "require_escalated",
            justification=asked.justification,
        )
        return self._runner.prepare(origin, order)

    def _times(self, asked: _Command) -> tuple[float | None, float]:
        wait_ms = asked.timeout_ms or DEFAULT_YIELD_MS if asked.yield_time_ms is None else asked.yield_time_ms
        return asked.timeout_ms, wait_ms

    def _cwd(self, asked: _Command) -> str:
        return os.path.normpath(os.path.join(self._runner.place.settings.cwd, asked.workdir))


class ShellCommand(ExecCommand):
    """It always runs to the command's end."""

    is_offered = False
    spec = ToolSpec("shell_command", "", {})

    def _times(self, asked: _Command) -> tuple[float | None, float]:
        timeout_ms = asked.timeout_ms or DEFAULT_TIMEOUT_MS
        return timeout_ms, timeout_ms


class WriteStdin:
    is_offered = True
    spec = ToolSpec(
        "write_stdin",
        "Types into a running command, or with no chars just waits for it, and returns its new output.",
        schema(
            ["session_id"],
            session_id=field("number", "From exec_command."),
            chars=field("string", "What to type. End a line with \\n. \\u0003 interrupts, and \\u0004 ends the input."),
            yield_time_ms=field(
                "number", f"How long to wait. The default is 1000, or {DEFAULT_YIELD_MS} with no chars."
            ),
        ),
    )

    def __init__(self, runner: Runner) -> None:
        self._runner = runner

    def only_reads(self, arguments: Arguments) -> bool:
        return False  # even a look takes the output away from the next one

    async def prepare(self, origin: Origin, arguments: Arguments) -> Invocation:
        asked = typed(arguments, _Typing)
        session = self._runner.sessions.find(asked.session_id)
        if session.stdin == "none" and asked.chars not in ("", INTERRUPT):
            raise InvalidInputError("this command has no input; start it again with tty set to true")
        purpose = session.purpose
        item = CommandRun(**origin, command=purpose.shown, cwd=purpose.cwd, session=session.id, typed=asked.chars)
        default_ms = 1000 if asked.chars else DEFAULT_YIELD_MS
        seconds = min(default_ms if asked.yield_time_ms is None else asked.yield_time_ms, LONGEST_MS) / 1000
        return Invocation(item, lambda: self._run(item, session, asked.chars, seconds))

    async def _run(self, item: CommandRun, session: RunningCommand, chars: str, seconds: float) -> CommandRun:
        if chars not in ("", INTERRUPT, END_OF_INPUT):
            await self._obtain_consent(item, session, chars)
        if chars:
            session.last_turn_id = self._runner.place.turn_id
        session.type(chars)
        return await self._runner.report(item, session, seconds)

    async def _obtain_consent(self, item: CommandRun, session: RunningCommand, chars: str) -> None:
        place, purpose = self._runner.place, session.purpose
        policy = place.settings.approval
        beyond = not place.has_full_access and purpose.sandbox != (place.settings.sandbox, place.settings.cwd)
        only_reads = policy == "untrusted" and self._runner.only_reads(purpose.command, purpose.cwd)
        question = CommandApproval(
            id=new_question_id(),
            turn_id=place.turn_id,
            item_id=item.id,
            grants=(grant("input", chars, *purpose.grants),),
            reason="It is typed into a running command" + (", which is outside this sandbox." if beyond else "."),
            command=f"{purpose.shown} <<< {shlex.quote(chars)}",
            cwd=purpose.cwd,
            unconfined=purpose.sandbox is None,
        )
        ruling = approval.for_input(policy, only_reads=only_reads, beyond_policy=beyond)
        await place.consent.obtain(ruling, question, "that command runs outside the present sandbox")


def _input_for(asked: _Command) -> Input:
    """A model that sets its own wait may mean to come back. Otherwise an open input would only make programs hang."""
    if asked.tty:
        return "terminal"
    return "none" if asked.yield_time_ms is None or _SEARCHES_ITS_INPUT.search(asked.line) else "pipe"
