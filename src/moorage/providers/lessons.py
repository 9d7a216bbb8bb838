"""What a thread has learnt from its providers' refusals, so that each is paid for once.

A lesson is a short text, such as "no_summary" or "reasoning:ID". It holds for one origin: a provider, API and model.
"""

from collections.abc import Awaitable, Callable, Collection, Mapping
from hashlib import blake2b

from moorage.domain.provider import ProviderDefinition
from moorage.wire.codec import encode

_FOR_ONE_TURN = ("no_thinking",)
"""These come from how one run of calls began, and say nothing of the provider."""

Store = Callable[[dict[str, tuple[str, ...]]], Awaitable[object]]


def origin_of(definition: ProviderDefinition, model: str) -> str:
    return f"{definition.id}/{definition.wire_api}/{model}"


def fingerprint(value: object) -> str:
    """Names a schema or a tool in a lesson, which then does not hold for a changed one."""
    return blake2b(encode(value), digest_size=8).hexdigest()


class Lessons:
    """The lessons of one loaded thread. Without `store`, they last as long as this object."""

    def __init__(
        self,
        stored: Mapping[str, Collection[str]] | None = None,
        store: Store | None = None,
        warn: Callable[[str], None] = lambda _: None,
    ) -> None:
        self._stored, self._store, self.warn = {} if stored is None else stored, store, warn
        self._new: dict[str, set[str]] = {}
        """What was learnt, or told again, since the thread was loaded."""

    def of(self, origin: str) -> set[str]:
        return {*self._stored.get(origin, ()), *self._new.get(origin, ())}

    async def keep(self, origin: str, lessons: Collection[str]) -> None:
        if new := {each for each in lessons if not each.startswith(_FOR_ONE_TURN)} - self.of(origin):
            if self._store:
                await self._store({origin: tuple(sorted(new))})
            self._new.setdefault(origin, set()).update(new)

    def remind(self, origin: str, lesson: str, loss: str) -> None:
        """Tells the user, once in each load, of a stored lesson that costs them something that they asked for."""
        if lesson in self._stored.get(origin, ()) and lesson not in (told := self._new.setdefault(origin, set())):
            told.add(lesson)
            self.warn(f"Because of an earlier refusal, this thread goes on {loss}. A new thread would try again.")
