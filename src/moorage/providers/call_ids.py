"""The ids that a request gives its calls: the provider's own where it can take them back, and else stand-ins."""

import re
from collections.abc import Collection
from hashlib import blake2b

from moorage.domain.items import Call

FALLBACKS = {
    "short_ids": r"call id.{0,200}length of 9",
    "plain_ids": r"(tool.?(call|use)s?|call)[\W\d]{0,8}_?id\b"
    r".{0,80}(too long|pattern|at most|must (be|match))",
}
"""The objections to an id that call for stricter ones."""

_PLAIN = re.compile(r"[a-zA-Z0-9_-]{1,40}")  # Anthropic's letters, and the length that Chat Completions allows
_SHORT = re.compile(r"[a-zA-Z0-9]{9}")  # all that Mistral's older models take


class CallIds:
    """Gives each call of one request an id of its own. An id depends only on the calls before it."""

    def __init__(self, origin: str, lessons: Collection[str], *, names_tools: bool) -> None:
        """`names_tools` is for Kimi, which reads the tool's name from the id, and is confused by other forms."""
        self._origin, self._form = origin, _SHORT if "short_ids" in lessons else _PLAIN
        self._is_strict = any(name in lessons for name in FALLBACKS)
        self._names_tools = names_tools and not self._is_strict
        self._taken: set[str] = set()

    def take(self, call: Call) -> str:
        chosen = call.part.call_id if call.part and call.part.origin == self._origin else ""
        if not chosen or chosen in self._taken or (self._is_strict and not self._form.fullmatch(chosen)):
            chosen = self._stand_in(call)
        self._taken.add(chosen)
        return chosen

    def _stand_in(self, call: Call) -> str:
        if self._names_tools:
            number = len(self._taken)
            while (chosen := f"functions.{call.name}:{number}") in self._taken:
                number += 1
            return chosen
        chosen = call.id
        while chosen in self._taken or not self._form.fullmatch(chosen):
            digest = blake2b(chosen.encode(), digest_size=12).hexdigest()
            chosen = digest[:9] if self._form is _SHORT else f"call_{digest}"
        return chosen
