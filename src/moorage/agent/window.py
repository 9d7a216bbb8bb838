"""Watching how full the model's window is, and telling the user where its size is in doubt."""

from collections.abc import Awaitable, Callable, Sequence

from moorage.agent.thread_log import ThreadLog
from moorage.domain.events import Notice, Usage
from moorage.domain.items import AgentMessage, Call, UserMessage
from moorage.domain.models import Model
from moorage.domain.state import CHARACTERS_PER_TOKEN
from moorage.providers.base import ModelRequest, Note
from moorage.providers.catalog.catalog import Lookup
from moorage.wire.codec import valid_text

_UNKNOWN = (
    "The context window of {0} is not known, so moorage assumes {1:,} tokens. "
    'If that is wrong, set context_window under [models."{0}"] in config.toml.'
)
_CUT = (
    "The server counted {1:,} tokens in a prompt of about {2:,}, so it seems to cut prompts short, and the model may "
    'not see all of the thread. Give the server a larger context, or set context_window under [models."{0}"] in '
    "config.toml."
)
_LEAST_REAL_COUNT = 256
"""No server has a smaller window. A count below it comes from one that does not really count."""


class WindowWatch:
    """Follows one turn's requests. `warned` lasts as long as the thread is loaded."""

    def __init__(
        self, log: ThreadLog, lookup: Lookup, warned: set[str], is_first_warning: Callable[[], Awaitable[bool]]
    ) -> None:
        self._log, self._lookup, self._warned, self._is_first_warning = log, lookup, warned, is_first_warning
        self._has_compacted = False
        self._floor = 0
        self._counted, self._characters = 0, 0
        self._last_counted: object = None

    async def model(self) -> Model:
        """Gives what is known of the model. A thread's first request waits for nothing."""
        if self._log.state.usage.input:
            await self._lookup.wait()
        return self._lookup.model

    def is_full(self) -> bool:
        """Tells whether to compact before the next request."""
        state, full_at = self._log.state, self._lookup.model.full_at
        self._has_compacted = full_at is not None and state.context_tokens >= max(full_at, self._floor)
        return self._has_compacted

    async def after_reply(self, request: ModelRequest, usage: Usage | None) -> int:
        """Takes note of a reply, and returns the size of the window."""
        await self._lookup.after_reply()
        model, name = self._lookup.model, request.model[:200]
        if model.window_source == "assumed" and not self._lookup.is_open and await self._is_first_warning():
            self._log.publish(Notice(valid_text(_UNKNOWN.format(name, model.window)), is_aside=True))
        if usage and self._has_compacted and model.window_source == "server" and not model.compact_limit:
            # In a very small window the instructions and tools alone may be over the mark.
            self._floor = usage.input + model.window // 4
        if usage and usage.input >= _LEAST_REAL_COUNT and (key := f"cuts {name}") not in self._warned:
            sent = (len(request.instructions) + self._length(request.history)) // CHARACTERS_PER_TOKEN
            if sent > 2 * usage.input:
                self._warned.add(key)
                self._log.publish(Notice(valid_text(_CUT.format(name, usage.input, round(sent, -2))), is_aside=True))
        return model.window

    def _length(self, history: Sequence[object]) -> int:
        """Counts the characters that every server reads, and each entry only once. Reasoning is not among them."""
        if self._counted and history[self._counted - 1 : self._counted] != [self._last_counted]:
            self._counted, self._characters = 0, 0
        for entry in history[self._counted :]:
            if isinstance(entry, Call):
                self._characters += len(entry.arguments) + len(entry.output)
            elif isinstance(entry, Note | UserMessage | AgentMessage):
                self._characters += len(entry.text)
        self._counted, self._last_counted = len(history), history[-1] if history else None
        return self._characters
