"""What a thread has learnt from its providers' refusals, so that each is paid for once.

A lesson is a short text, such as "no_summary" or "reasoning:ID". It holds for one origin: a provider, API and model.
"""

from collections.abc import Awaitable, Callable, Collection, Mapping

_FOR_ONE_TURN = ("no_thinking",)
"""These come from how one run of calls began, and say nothing of the provider."""
_WHILE_LOADED = ("usual_tier", "schema_in_words", "no_images")
"""These cost the user something that they asked for, so a thread that is loaded again tries again, and says so."""

Store = Callable[[dict[str, tuple[str, ...]]], Awaitable[object]]


class Lessons:
    """The lessons of one loaded thread. Without `store`, they last as long as this object."""

    def __init__(
        self,
        stored: Mapping[str, Collection[str]] | None = None,
        store: Store | None = None,
        warn: Callable[[str], None] = lambda _: None,
    ) -> None:
        self._stored, self._store, self.warn = {} if stored is None else stored, store, warn
        self._unstored: dict[str, set[str]] = {}

    def of(self, origin: str) -> set[str]:
        return {*self._stored.get(origin, ()), *self._unstored.get(origin, ())}

    async def keep(self, origin: str, lessons: Collection[str]) -> None:
        new = {each for each in lessons if not each.startswith(_FOR_ONE_TURN)} - self.of(origin)
        lasting = {each for each in new if self._store and not each.startswith(_WHILE_LOADED)}
        self._unstored.setdefault(origin, set()).update(new - lasting)
        if lasting and self._store:
            await self._store({origin: tuple(sorted(lasting))})
