"""Running the user's `notify` program when a turn has completed, with the argument that Codex gives it."""

import asyncio
import logging
import os
import shutil
from pathlib import Path

from moorage.auth.running import RunError, run
from moorage.config.project import in_main_checkout, project_root
from moorage.domain.errors import MoorageError
from moorage.domain.events import Notice
from moorage.domain.items import AgentMessage, UserMessage
from moorage.domain.secrets import redact, secrets_in
from moorage.domain.state import Kind
from moorage.host.thread.thread import Thread
from moorage.process.child import Program, Spawner, describe_exit
from moorage.runtime.tasks import Tasks
from moorage.wire.codec import encode, valid_text

log = logging.getLogger(__name__)

DEADLINE_SECONDS = 30
MOST_RUNNING = 64
LONGEST_ARGUMENT = 120_000
"""In bytes. Linux takes no argument of over 128 KiB."""
_MOST_INPUTS = 100
_CLOSING_SECONDS = 5
_LAST_WORDS = 300


class Notifier:
    """Runs `notify` beside the thread, which neither waits for it nor has to stay loaded.

    The program is not confined. So it runs in moorage's home, and is not looked for in the thread's checkout: an
    interpreter would import what a confined command had left in its directory.
    """

    def __init__(self, spawner: Spawner, home: Path) -> None:
        self._spawner, self._home, self._tasks = spawner, home, Tasks()

    def turn_completed(self, thread: Thread, turn_id: str) -> None:
        if len(self._tasks) < MOST_RUNNING:
            self._tasks.start(self._notify(thread, turn_id))
        else:
            _tell_failure(thread, f"was not run, since {MOST_RUNNING} earlier runs have not finished")

    async def close(self) -> None:
        await self._tasks.wait(_CLOSING_SECONDS)
        await self._tasks.close()

    async def _notify(self, thread: Thread, turn_id: str) -> None:
        argv, client, cwd = thread.config.notify, thread.client, thread.state.settings.cwd
        try:
            argument = await _argument(thread, turn_id)
            executable, env = await asyncio.to_thread(_located, argv[0], client.env, cwd)
            program = Program(executable, (executable, *argv[1:], argument), env, str(self._home), client.umask)
            outcome = await run(self._spawner, program, b"", DEADLINE_SECONDS, awaits_descendants=True)
        except RunError as error:
            _tell_failure(thread, str(error))
        except MoorageError as error:
            _tell_failure(thread, f"was not run, since the turn could not be read ({error})")
        else:
            if outcome.code:
                said = redact(outcome.errors.decode(errors="replace"), secrets_in(env, argv)).strip()
                last = said.rpartition("\n")[2][:_LAST_WORDS]
                _tell_failure(thread, f"ended with {describe_exit(outcome.code)}", last)


async def _argument(thread: Thread, turn_id: str) -> str:
    """Describes the turn as JSON. Its texts are shortened until that fits into one argument."""
    state, turn = thread.state, thread.state.turn(turn_id)
    asked = [each for each in turn.places.values() if each.kind is Kind.USER_MESSAGE][:_MOST_INPUTS]
    answered = [each for each in turn.places.values() if each.kind is Kind.AGENT_MESSAGE][-1:]
    items = [item async for each in thread.transcript().read([(turn, asked + answered)]) for item in each.items]
    about = {"thread-id": state.id, "turn-id": turn_id, "cwd": state.settings.cwd, "client": state.source}
    longest = LONGEST_ARGUMENT
    while True:
        texts = {
            "input-messages": [each.text[:longest] for each in items if isinstance(each, UserMessage)],
            "last-assistant-message": next((it.text[:longest] for it in items if isinstance(it, AgentMessage)), None),
        }
        if (
            len(argument := encode({"type": "agent-turn-complete", **about, **texts})) <= LONGEST_ARGUMENT
            or not longest
        ):
            return argument.decode()
        longest //= 2


def _located(name: str, env: dict[str, str], workspace: str) -> tuple[str, dict[str, str]]:
    """Finds the program, and gives it an environment whose PATH has nothing of the checkout. Raises RunError."""
    checkout = os.path.realpath(project_root(Path(workspace)))
    user_home = Path(os.path.realpath(env.get("HOME") or "/"))
    tops = [top for top in (checkout, in_main_checkout(Path(checkout))) if top and not user_home.is_relative_to(top)]
    path = os.pathsep.join(
        each
        for each in env.get("PATH", os.defpath).split(os.pathsep)
        if os.path.isabs(each) and not any(map(Path(os.path.realpath(each)).is_relative_to, tops))
    )
    if name.startswith("~/") and "HOME" in env:
        name = env["HOME"] + name[1:]
    if os.sep in name and not os.path.isabs(name):
        raise RunError("has a relative path, which a project could take over; give its whole path")
    if not (found := shutil.which(name, path=path)):
        raise RunError(f"{name[:200]} was not found, or may not be run")
    return found, env | {"PATH": path}


def _tell_failure(thread: Thread, what: str, last_words: str = "") -> None:
    log.warning("the notify program of thread %s %s", thread.id, what)  # its own words may quote the conversation
    said = f" ({last_words})" if last_words else ""
    thread.tell(Notice(valid_text(f"The `notify` program {what}{said}. Correct `notify` in config.toml.")))
