"""Who would see the end of a thread's turn now, which then leaves no mark."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Watchers:
    """The threads that people look at, and those whose answer a client awaits.

    A chat or a page says what its person looks at. Other clients know nothing of marks, so whoever began a turn is
    taken to read its answer, if that client is still there when the turn ends.
    """

    def __init__(self) -> None:
        self.looked_at: dict[object, str] = {}
        self.awaited: dict[object, str] = {}
        self.elsewhere: dict[str, tuple[list[str], list[str]]] = {}
        """The same two, of each other node."""
        self.on_change: Callable[[], None] = lambda: None

    def is_watched(self, thread_id: str) -> bool:
        return thread_id in self.looked_at.values() or any(thread_id in each for each, _ in self.elsewhere.values())

    def is_seen(self, thread_id: str) -> bool:
        is_awaited = thread_id in self.awaited.values() or any(thread_id in each for _, each in self.elsewhere.values())
        return is_awaited or self.is_watched(thread_id)

    def look(self, who: object, thread_id: str | None) -> None:
        self._set(self.looked_at, who, thread_id)

    def await_answer(self, who: object, thread_id: str | None) -> None:
        self._set(self.awaited, who, thread_id)

    @contextmanager
    def awaiting(self, thread_id: str) -> Iterator[None]:
        self.await_answer(who := object(), thread_id)
        try:
            yield
        finally:
            self.await_answer(who, None)

    def _set(self, threads: dict[object, str], who: object, thread_id: str | None) -> None:
        before = threads.pop(who, None)
        if thread_id:
            threads[who] = thread_id
        if before != thread_id:
            self.on_change()
