"""Runs a worktree's set-up command, as the first item of the first turn there.

So every front shows its output, the user can interrupt it, and the model knows if it has failed.
"""

import asyncio
import dataclasses
import shlex
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from moorage.config.load import Config
from moorage.config.worktrees import setup_script
from moorage.domain.commands import BeginItem, FinishItems
from moorage.domain.errors import ConfigError, TurnCancelledError
from moorage.domain.events import Notice
from moorage.domain.ids import new_id
from moorage.domain.items import SET_UP, CommandRun
from moorage.domain.permissions import under
from moorage.domain.worktrees import Worktree
from moorage.host.thread.journal import Journal
from moorage.host.worktrees.locks import locked
from moorage.sandbox.worktree.layout import kept_for
from moorage.tools.base import Origin
from moorage.tools.command.runner import CommandRunner, CommandSpec, shell_argv
from moorage.tools.context import ToolContext
from moorage.tools.gate import DeclinedError, Gate
from moorage.wire.codec import valid_text

_SHOWN_CHARACTERS = 500
_NOT_RUN = "The worktree's set-up command was not run."


async def set_up(worktree: Worktree, config: Config, context: ToolContext, gate: Gate, journal: Journal) -> None:
    """Runs the command unless it has been run. A turn of another thread in the same worktree waits for it."""
    done = Path(kept_for(worktree.path), "set-up")
    if done.exists() or not done.parent.exists():
        return
    async with locked(config.homes[0], f"the set-up of {worktree.path}", 2 * config.worktree_setup_seconds + 900):
        if done.exists():
            return
        try:
            if script := await asyncio.to_thread(_script, worktree, config, context):
                await _run(script, worktree, config, context, gate, journal)
        except ConfigError as error:
            context.viewers.warn_once(valid_text(f"{_NOT_RUN} {error}"))
            return
        except (asyncio.CancelledError, TurnCancelledError):
            done.touch()  # or the user could never get past a command that hangs
            raise
        done.touch()


def _script(worktree: Worktree, config: Config, context: ToolContext) -> str:
    """Reads the script from the main checkout, where the thread cannot change it. Raises ConfigError."""
    own = config.worktree_setup
    script = setup_script(worktree.project, config.homes) if own is None else own.strip()
    if "\0" in script:
        raise ConfigError("It has a NUL character. Remove that.")
    if script and not config.trusts(worktree.project):
        raise ConfigError(f"{worktree.project} is not trusted. After `moorage trust` there, the next turn runs it.")
    if script and context.policy.sandbox.mode == "read-only":
        raise ConfigError("This thread's sandbox is read-only. The first turn that may write runs it.")
    return script


async def _run(
    script: str, worktree: Worktree, config: Config, turn: ToolContext, gate: Gate, journal: Journal
) -> None:
    sandbox, seconds = turn.policy.sandbox, config.worktree_setup_seconds
    if sandbox.mode == "danger-full-access":  # a repository's script is confined even so
        usual = config.project(turn.policy.cwd).narrowed(config.sandbox("workspace-write"))
        sandbox = replace(under(usual, sandbox), network_access=not sandbox.hosts)
    runner = CommandRunner(dataclasses.replace(turn, policy=replace(turn.policy, cwd=worktree.path, sandbox=sandbox)))
    places = f"CODEX_SOURCE_TREE_PATH={shlex.quote(worktree.project)} CODEX_WORKTREE_PATH={shlex.quote(worktree.path)}"
    origin = Origin(id=new_id(), name=SET_UP, arguments="{}", echo=None, joins_previous=False, part=None)
    call = await runner.prepare(origin, CommandSpec(f"export {places}\n{script}", worktree.path, seconds, seconds))
    if call.approval and not call.approval.is_confined:
        raise ConfigError(f"It runs only in a sandbox, and {call.approval.refusal}. Run it yourself.")
    as_shown = partial(replace, by_user=True, command=shlex.join(shell_argv(script, turn.env)))
    await journal.submit(BeginItem(turn.turn_id, as_shown(call.item)))
    ends_turn = False
    try:
        await gate.admit(call)
        item = await call.run()
    except DeclinedError as no:
        item, ends_turn = replace(call.item, status="declined", output=valid_text(str(no))), no.ends_turn
    assert isinstance(item, CommandRun)
    await journal.submit(FinishItems(turn.turn_id, [as_shown(item)]))
    if ends_turn:
        raise TurnCancelledError
    if item.status != "completed":
        how = (item.output or "").partition("\n")[0].rstrip(".")
        end = f" Its output ends:\n{last}" if (last := item.printed.strip()[-_SHOWN_CHARACTERS:]) else ""
        journal.publish(Notice(f"The worktree's set-up command failed ({how}). The turn goes on without it.{end}"))
