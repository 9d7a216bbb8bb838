"""The event loop behind the blocking SDK, and the ways onto it and off it."""

import asyncio
import inspect
import os
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import CancelledError, Future
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")

_FINISH_SECONDS = 5
_loops: dict[int, asyncio.AbstractEventLoop] = {}
"""By process id, since a fork leaves the loop's thread behind."""


def in_background(work: Coroutine[Any, Any, T]) -> T:
    """Runs `work` on the background loop and waits for it. Ctrl-C cancels it."""
    # Not a Future, whose lock stays taken if Ctrl-C comes at the wrong moment, and then stops the loop for good.
    finished: SimpleQueue[asyncio.Task[T]] = SimpleQueue()
    loop, started = _loop(), list[asyncio.Task[T]]()

    def start() -> None:
        started.append(loop.create_task(work))
        started[0].add_done_callback(finished.put)

    try:
        loop.call_soon_threadsafe(start)
        task = finished.get()
    except BaseException:
        loop.call_soon_threadsafe(lambda: started[0].cancel() if started else work.close())
        raise
    if task.cancelled():
        raise CancelledError
    return task.result()


def on_the_loop(function: Callable[[], T]) -> T:
    """Calls a plain function on the background loop, and returns its result."""

    async def call() -> T:
        return function()

    return in_background(call())


def off_the_loop(callback: Callable[..., Any]) -> Callable[..., Coroutine[Any, Any, Any]]:
    """Makes a blocking callback async, by running each call on a thread of its own.

    A pool would not do: the program's exit would wait for its threads while one sits in `input()` or on a socket.
    """

    async def call(*arguments: object) -> Any:
        future: Future[Any] = Future()
        future.set_running_or_notify_cancel()

        def run() -> None:
            try:
                result = callback(*arguments)
                future.set_result(asyncio.run(result) if inspect.iscoroutine(result) else result)
            except (SystemExit, KeyboardInterrupt, StopIteration) as error:  # which a loop cannot pass on
                future.set_exception(RuntimeError(f"The callback raised {error!r}."))
            except BaseException as error:
                future.set_exception(error)

        threading.Thread(target=run, name="moorage.client callback", daemon=True).start()
        return await asyncio.wrap_future(future)

    return call


def finish_background() -> None:
    """Lets a start that Ctrl-C cancelled clear up its process, before the exit stops the loop's thread."""

    async def finish() -> None:
        if others := asyncio.all_tasks() - {asyncio.current_task()}:
            await asyncio.wait(others, timeout=_FINISH_SECONDS)

    if os.getpid() in _loops:
        in_background(finish())


def _loop() -> asyncio.AbstractEventLoop:
    if (pid := os.getpid()) not in _loops:
        # Not the policy's, which may be one that cannot spawn from this thread.
        loop = asyncio.SelectorEventLoop()
        if _loops.setdefault(pid, loop) is loop:
            threading.Thread(target=loop.run_forever, name="moorage.client", daemon=True).start()
        else:
            loop.close()
    return _loops[pid]
