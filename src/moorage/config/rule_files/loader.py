"""Loading `.rules` files. Each is evaluated in a short-lived process, and again only when it has changed."""

import asyncio
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

import msgspec

from moorage.config.rule_files.evaluator import CPU_SECONDS, MEMORY_BYTES
from moorage.config.rule_files.files import RuleFile
from moorage.domain.command_rules import CommandRules
from moorage.files.guarded import read_guarded
from moorage.files.text import NotTextError, decode_text
from moorage.wire.codec import valid_text

DEADLINE_SECONDS = 30
MOST_FILES = 64
MOST_BYTES = 1 << 20
_MOST_REMEMBERED = 128
_OVER_A_LIMIT = (signal.SIGXCPU, signal.SIGKILL, signal.SIGABRT, signal.SIGSEGV, signal.SIGBUS)


class LoadedRules(NamedTuple):
    """The rules of the files that could be loaded, and a sentence about each that could not."""

    rules: CommandRules
    faults: list[str]


class RuleLoader:
    """Evaluates files one at a time, and remembers the outcome for each text."""

    def __init__(self) -> None:
        self._outcomes: dict[tuple[Path, bytes], CommandRules | str] = {}
        self._one_at_a_time = asyncio.Lock()

    async def load(self, files: Sequence[RuleFile]) -> LoadedRules:
        """Gives the files' rules. Of a project's, only those count that forbid or prompt."""
        rules, faults = CommandRules(), []
        deadline = asyncio.get_running_loop().time() + DEADLINE_SECONDS
        for file, text in await asyncio.to_thread(list, map(_read, files[:MOST_FILES])):
            outcome = file.fault or await self._outcome(file.path, text, deadline)
            if isinstance(outcome, str):
                faults.append(
                    f"The rules in {file.path} cannot be loaded: {outcome}. Correct that, or remove the file."
                )
            else:
                rules += outcome.only_restrictions() if file.checkout else outcome
        if unread := files[MOST_FILES:]:
            faults.append(f"The rules in {unread[0].path} are beyond the limit of {MOST_FILES} files. Join some files.")
        return LoadedRules(rules, list(map(valid_text, faults)))

    async def _outcome(self, path: Path, text: str, deadline: float) -> CommandRules | str:
        key = path, sha256(text.encode()).digest()
        if key in self._outcomes:
            return self._outcomes[key]
        try:
            async with asyncio.timeout_at(deadline), self._one_at_a_time:
                if key not in self._outcomes:
                    self._outcomes[key] = await _evaluate(valid_text(str(path)), text)
                if len(self._outcomes) > _MOST_REMEMBERED:
                    del self._outcomes[next(each for each in self._outcomes if each != key)]
                return self._outcomes[key]
        except TimeoutError:
            return f"the files were not evaluated in {DEADLINE_SECONDS} s"
        except OSError as error:
            return f"the process that evaluates it failed ({error})"


def _read(file: RuleFile) -> tuple[RuleFile, str]:
    """Gives a file's text, or the file with its fault."""

    def may_read(real: str) -> bool:
        return file.checkout is None or Path(real).is_relative_to(file.checkout)

    if file.fault:
        return file, ""
    try:
        if len(data := read_guarded(file.path, MOST_BYTES + 1, may_read)) <= MOST_BYTES:
            return file, decode_text(data, file.path)
        fault = f"it is larger than {MOST_BYTES >> 20} MiB"
    except NotTextError:
        fault = "it is not text"
    except OSError as error:
        is_inside = may_read(os.path.realpath(file.path))
        fault = f"it cannot be read ({error.strerror})" if is_inside else "it is a link that leaves the repository"
    return file._replace(fault=fault), ""


async def _evaluate(file: str, text: str) -> CommandRules | str:
    """Runs the evaluator. Raises OSError for a failure that is not the file's fault."""
    # Isolated and on our own path, so that no module in a workspace can stand in for the library.
    path = [entry for entry in sys.path if os.path.isabs(entry)]
    code = f"import sys; sys.path[:] = {path!a}; from moorage.config.rule_files.evaluator import main; main()"
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-I", "-S", "-c", code, stdin=pipe, stdout=pipe, stderr=pipe, cwd="/"
    )
    try:
        answer, complaint = await process.communicate(msgspec.json.encode((file, text)))
    finally:
        if process.returncode is None:
            with suppress(ProcessLookupError):
                process.kill()
            await process.wait()
    if process.returncode and -process.returncode in _OVER_A_LIMIT:
        return f"it needs more than {CPU_SECONDS} s or {MEMORY_BYTES >> 20} MiB, or is nested too deeply"
    if process.returncode:
        raise OSError(complaint.decode(errors="replace").strip().rpartition("\n")[2][:200] or "it was ended")
    outcome: CommandRules | str = msgspec.json.decode(answer, type=CommandRules | str)
    return outcome
