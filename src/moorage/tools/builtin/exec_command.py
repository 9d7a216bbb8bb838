"""The tool exec_command, which runs a shell command, and its older form shell_command."""

import os
import re
import shlex
from typing import Annotated

from msgspec import Meta, Struct

from moorage.domain.errors import InvalidInputError
from moorage.domain.state import CHARACTERS_PER_TOKEN
from moorage.providers.base import ToolSpec
from moorage.tools.base import Arguments, Invocation, Origin, Tool, field, schema, typed
from moorage.tools.builtin.apply_patch import ApplyPatch
from moorage.tools.command.processes import Input
from moorage.tools.command.rule_checks import is_let_out, objected, objection_to
from moorage.tools.command.runner import DEFAULT_YIELD_MS, LONGEST_MS, CommandRunner, CommandSpec, Milliseconds
from moorage.tools.context import ToolContext
from moorage.tools.patch.format import from_shell

DEFAULT_TIMEOUT_MS = 120_000
MAX_COMMAND_BYTES = 120_000
"""Linux takes 128 KiB in one argument."""

_SEARCHES_ITS_INPUT = re.compile(r"\b(rg|ag|ack)\b")
_WRAPPED_PATCH = re.compile(r"""(/\S*/)?(ba|z)?sh -l?c ["']\s*(cd [^\n]*&&\s*)?apply_patch\s""")


class _Command(Struct):
    cmd: str | list[str] | None = None
    workdir: str = ""
    tty: bool = False
    yield_time_ms: Milliseconds | None = None
    timeout_ms: Milliseconds | None = None
    max_output_tokens: Annotated[int, Meta(ge=0)] = 0
    sandbox_permissions: str = "use_default"
    justification: str | None = None
    wake_on_exit: bool = False

    @property
    def line(self) -> str:
        given = self.cmd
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


def tools(context: ToolContext) -> list[Tool]:
    return [ExecCommand(context), ShellCommand(context)]


class ExecCommand:
    """Starts a command, and leaves it running for write_stdin if it outlasts the wait."""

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
            wake_on_exit=field("boolean", "If it outlasts the wait, its end wakes you. Not for servers."),
            max_output_tokens=field("number", "Lowers the limit on the output that you get."),
            sandbox_permissions=field(
                "string",
                "require_escalated asks the user to run it outside the sandbox.",
                enum=["use_default", "require_escalated"],
            ),
            justification=field("string", "With require_escalated: one sentence for the user on why."),
        ),
    )

    def __init__(self, context: ToolContext) -> None:
        self._context, self._runner = context, CommandRunner(context)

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
            if "apply_patch" not in self._context.policy.builtin_tools:
                raise InvalidInputError("this turn has no apply_patch, and none runs through the shell")
            return await ApplyPatch(self._context).prepare_text(origin, patch[1], os.path.join(cwd, patch[0] or ""))
        if "\0" in line + cwd or len(line.encode()) > MAX_COMMAND_BYTES:
            raise InvalidInputError(f"a command can have no NUL, and up to {MAX_COMMAND_BYTES} bytes; write a script")
        timeout_ms, wait_ms = self._times(asked)
        spec = CommandSpec(
            line,
            cwd,
            wait_seconds=min(wait_ms, LONGEST_MS) / 1000,
            timeout_seconds=min(timeout_ms, LONGEST_MS) / 1000 if timeout_ms else None,
            stdin=_input_for(asked),
            budget=asked.max_output_tokens * CHARACTERS_PER_TOKEN,
            wants_out=asked.sandbox_permissions == "require_escalated" and not self._context.policy.has_full_access,
            justification=asked.justification,
            wakes=asked.wake_on_exit,
        )
        if objection := await objection_to(line, self._context.policy.command_rules):
            return objected(self._context, await self._runner.prepare(origin, spec), objection)
        return await self._runner.prepare(origin, spec._replace(is_let_out=is_let_out(self._context, line, cwd)))

    def _times(self, asked: _Command) -> tuple[float | None, float]:
        wait_ms = asked.timeout_ms or DEFAULT_YIELD_MS if asked.yield_time_ms is None else asked.yield_time_ms
        return asked.timeout_ms or (LONGEST_MS if asked.wake_on_exit else None), wait_ms

    def _cwd(self, asked: _Command) -> str:
        return os.path.normpath(os.path.join(self._context.policy.cwd, asked.workdir))


class ShellCommand(ExecCommand):
    """The older form of the tool, which always waits for the command's end."""

    is_offered = False
    spec = ToolSpec("shell_command", "", {})

    def _times(self, asked: _Command) -> tuple[float | None, float]:
        timeout_ms = asked.timeout_ms or DEFAULT_TIMEOUT_MS
        return timeout_ms, timeout_ms


def line_of(arguments: Arguments) -> str:
    """The command line that a call's arguments stand for. Raises InvalidInputError."""
    return typed(arguments, _Command).line


def _input_for(asked: _Command) -> Input:
    """Chooses the command's stdin. An open one makes programs hang, unless the model means to come back and type."""
    if asked.tty:
        return "terminal"
    return "none" if asked.yield_time_ms is None or _SEARCHES_ITS_INPUT.search(asked.line) else "pipe"
