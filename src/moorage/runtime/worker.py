"""Running a function in a short-lived process.

One long call into C, such as decoding 60 MB of JSON, holds the interpreter's lock, and so stalls the event loop even
from another thread. The memory that such work takes also goes back to the system with its process.
"""

import asyncio
import gc
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

from msgspec import Raw

from moorage.domain.errors import OUT_OF_MEMORY, out_of_memory

T = TypeVar("T")

MOST_WORKERS = 2
WORK_SECONDS = 120

_threads = ThreadPoolExecutor(MOST_WORKERS, "worker")


class WorkerError(ValueError):
    """A worker gave no answer, so its input counts as unreadable."""


async def in_worker(function: Callable[..., T], *arguments: Any) -> T:
    """Returns what `function` returns, or raises its ValueError. Cancelling ends the process.

    The function, its arguments and its result are pickled. Long bytes cost the loop nothing, but each object does.
    """
    job = _Job()
    try:
        outcome = await asyncio.wrap_future(_threads.submit(job.run, function, arguments))
    except (MemoryError, RuntimeError) as error:
        if lack := out_of_memory(error):
            raise WorkerError(lack) from None
        raise
    finally:
        job.drop()
    if isinstance(outcome, ValueError):
        raise outcome
    result: T = outcome[0]
    return result


class _Job:
    """One worker process, and the thread's side of the talk with it."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._is_dropped = False

    def run(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        # Isolated and on our own path, so that no module in a workspace can stand in for ours.
        path = [entry for entry in sys.path if os.path.isabs(entry)]
        path.append(os.path.dirname(os.path.dirname(os.path.dirname(__file__))))
        code = f"import sys; sys.path[:] = {path!a}; from {__name__} import main; main()"
        pipe, command = subprocess.PIPE, [sys.executable, "-IS", "-Xutf8", "-c", code]
        try:
            process = self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, cwd="/")
        except OSError as error:
            why = f"the process that reads large messages could not start: {error.strerror}"
            return WorkerError(out_of_memory(error) or why)
        with suppress(OSError, EOFError, pickle.UnpicklingError), process:
            assert process.stdin and process.stdout
            if self._is_dropped:
                process.kill()
            _Pickler(process.stdin, pickle.HIGHEST_PROTOCOL).dump((function, arguments))
            process.stdin.close()
            return pickle.load(process.stdout)
        return WorkerError(_why_no_answer(process.returncode))

    def drop(self) -> None:
        self._is_dropped = True
        if self._process:
            self._process.kill()


class _Pickler(pickle.Pickler):
    """Writes a Raw straight from its buffer, where msgspec would copy it first."""

    def reducer_override(self, value: Any) -> Any:
        return (Raw, (pickle.PickleBuffer(value),)) if type(value) is Raw else NotImplemented


def _why_no_answer(code: int) -> str:
    if code == -signal.SIGXCPU:
        return f"reading it took more than the limit of {WORK_SECONDS} s; send less"
    if code == -signal.SIGKILL:
        return "the process that read it was killed, most likely for lack of memory; send less"
    return f"the process that read it ended with code {code}; daemon.log in moorage's home may say why"


def main() -> None:
    """Does one job. It ends by itself if the daemon has gone, since its pipes are then closed."""
    import resource  # only the worker needs it

    gc.disable()
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    with suppress(ValueError):  # a lower limit is in force
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_CPU, (WORK_SECONDS, resource.getrlimit(resource.RLIMIT_CPU)[1]))
    outcome: object
    try:
        function, arguments = pickle.load(sys.stdin.buffer)
        outcome = (function(*arguments),)
    except ValueError as error:
        outcome = error
    except MemoryError:
        outcome = WorkerError(OUT_OF_MEMORY)
    _Pickler(sys.stdout.buffer, pickle.HIGHEST_PROTOCOL).dump(outcome)
    sys.stdout.buffer.flush()
    os._exit(0)  # freeing millions of objects would take as long as making them
