"""What the three APIs' adapters share: posting a request, and asking for less when a server objects to part of it."""

import re
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import ClassVar

from msgspec.structs import replace

from moorage.domain.errors import ModelError
from moorage.domain.items import Call, Image, ModelItem, Reasoning, UserMessage
from moorage.providers.base import Listener, ModelReply, ModelRequest, Note, Retry, ToolSpec
from moorage.providers.body import Encoded, pieces
from moorage.providers.failures import RejectedError, TransientError, breakdown, error_text
from moorage.providers.fields import json_text, object_in
from moorage.providers.history import Arrangement, Exchange
from moorage.providers.http import Endpoint
from moorage.providers.lessons import Lessons
from moorage.providers.tool_terms import Aliases, ToolTerms, renamed
from moorage.wire.mcp import JsonObject

END = "[DONE]"
"""The type given to the event of that name, which is not JSON."""

_STALE_REASONING = re.compile(
    r"signature|encrypted[_ ]content|thinking.{0,60}cannot be modified|first block must be|\brs_\w+", re.I
)
_NO_IMAGES = re.compile(r"\b(input_)?image(s|_\w+)?\b|vision|multimodal", re.I)
_NO_SCHEMA = re.compile(r"response_format|text\.format|output_config\.format|output format|json_schema|grammar", re.I)


@dataclass(slots=True)
class _Prepared:
    """What the earlier steps of a turn have encoded, so that a step need encode only what is new."""

    given_tools: Sequence[ToolSpec]
    tools: list[Encoded]
    aliases: Aliases
    history: Sequence[Note | ModelItem] = ()
    arrangement: Arrangement = field(default_factory=Arrangement)


class Adapter(ABC):
    """Speaks one API: a subclass writes the request's body and reads its stream.

    An adapter lives for one turn. Whatever a concession adds to `_fallbacks` is on trial: it becomes a lesson of the
    thread once a request has succeeded with it, and is taken back if the request is refused even so.
    """

    FALLBACKS: ClassVar[Mapping[str, str]]
    """Ways in which the request can be plainer, each with the pattern of the objection that calls for it."""

    def __init__(self, endpoint: Endpoint, model: str, terms: ToolTerms, lessons: Lessons) -> None:
        self._endpoint, self._definition, self._terms = endpoint, endpoint.definition, terms
        self._lessons, self._origin = lessons, f"{self._definition.id}/{self._definition.wire_api}/{model}"
        self._fallbacks = lessons.of(self._origin)
        self._on_trial: set[str] = set()
        self._prepared: _Prepared | None = None

    @abstractmethod
    def _path(self) -> str: ...

    @abstractmethod
    def _tool(self, tool: ToolSpec) -> JsonObject: ...

    @abstractmethod
    def _body(self, request: ModelRequest, tools: list[Encoded], exchanges: Sequence[Exchange]) -> JsonObject:
        """Writes the body. What it makes of an exchange it keeps in that exchange, for the next step."""

    @abstractmethod
    async def _read(self, events: AsyncIterator[JsonObject], origin: str, listen: Listener) -> ModelReply | None:
        """Puts the reply together from its events, or gives None if the stream ended early."""

    async def respond(self, request: ModelRequest, listen: Listener) -> ModelReply:
        body = first = self._compose(request)
        while True:
            try:
                async with aclosing(self._events(body)) as events:
                    reply = await self._read(events, self._origin, listen)
                break
            except RejectedError as error:
                if (plainer := await self._give_way(request, body, error, listen)) is None:
                    if body != first:
                        self._terms.forget()
                    self._fallbacks -= self._on_trial
                    self._on_trial, self._prepared = set(), None
                    raise
                body = plainer
        if self._on_trial:
            await self._lessons.keep(self._origin, self._on_trial)
            self._on_trial = set()
        if reply is None:
            raise TransientError(self._endpoint.describe("closed the stream before its reply was complete."), "stream")
        self._terms.accept(request.tools)
        # In a reply that was cut off, a call with no arguments may just not have reached them.
        calls = [
            self._terms.restored(call, request.tools) for call in reply.calls if call.arguments or not reply.cut_off
        ]
        return replace(reply, calls=[replace(call, arguments=call.arguments or "{}") for call in calls])

    async def _give_way(
        self, request: ModelRequest, body: JsonObject, error: RejectedError, listen: Listener
    ) -> JsonObject | None:
        """Gives the body after the first concession that changes it, or None if there is no such concession."""
        before = set(self._fallbacks)
        for remark in self._concessions(request, error.objection, str(error)):
            self._prepared = None
            if (plainer := self._compose(request)) != body:
                self._on_trial |= self._fallbacks - before
                if remark:
                    await listen(Retry(f"{error} (trying again {remark})"))
                return plainer
            self._fallbacks &= before
        return None

    def _failure(self, body: JsonObject) -> ModelError:
        return breakdown(self._endpoint.describe(f"failed: {error_text(body)}"), body)

    async def _events(self, body: JsonObject) -> AsyncGenerator[JsonObject]:
        async with aclosing(self._endpoint.events(self._path(), pieces(body))) as stream:
            async for data in stream:
                event: JsonObject = {"type": END} if data.strip() == END.encode() else object_in(data)
                if event.get("error") or "error" in (event.get("type"), event.get("object")):
                    raise self._failure(event)
                if event:
                    yield event

    def _compose(self, request: ModelRequest) -> JsonObject:
        if request.output_schema is not None and "schema_in_words" in self._fallbacks:
            demand = f"Your final message must be only JSON that fits this schema: {json_text(request.output_schema)}"
            request = replace(request, instructions=f"{request.instructions}\n\n{demand}", output_schema=None)
        if "usual_tier" in self._fallbacks:
            request = replace(request, service_tier=None)
        prepared = self._prepared
        if prepared is None or prepared.given_tools != request.tools:
            tools, aliases = self._terms.fitted(request.tools)
            prepared = self._prepared = _Prepared(request.tools, [Encoded(self._tool(each)) for each in tools], aliases)
        added = request.history[len(prepared.history) :]
        if (
            request.history[: len(prepared.history)] != prepared.history
            or not prepared.arrangement.can_take(added)
            or (self._definition.send_reasoning == "turn" and any(isinstance(each, UserMessage) for each in added))
        ):
            prepared.arrangement, added = Arrangement(), request.history
        entries = [renamed(each, prepared.aliases) for each in added] if prepared.aliases else added
        blinded = {each.id for each in added if not isinstance(each, Note) and f"images:{each.id}" in self._fallbacks}
        prepared.arrangement.extend(entries, self._readable(added), blinded)
        prepared.history = request.history[:]
        return self._body(request, list(prepared.tools), prepared.arrangement.exchanges())

    def _readable(self, entries: Sequence[Note | ModelItem]) -> set[str]:
        origin, rule = self._origin, self._definition.send_reasoning
        ids: set[str] = set()
        for entry in entries if rule != "never" else ():
            if isinstance(entry, UserMessage) and rule == "turn":
                ids.clear()
            elif isinstance(entry, Reasoning) and entry.origin == origin and object_in(entry.encrypted):
                ids.add(entry.id)
        return {each for each in ids if f"reasoning:{each}" not in self._fallbacks}

    def _concessions(self, request: ModelRequest, objection: str, said: str) -> Iterator[str]:
        """Gives up one thing after another that the objection may be about, with what to tell the user of it."""
        for name, pattern in self.FALLBACKS.items():
            if re.search(pattern, objection, re.I):
                self._fallbacks.add(name)
                yield ""
        yield from self._terms.concessions(request.tools, objection, said)
        if _STALE_REASONING.search(objection):
            # Signed reasoning is bound to an account, and by some models to everything that came before it.
            self._fallbacks.update(f"reasoning:{each.id}" for each in request.history if isinstance(each, Reasoning))
            yield ""
        if re.search(r"service.tier|\bflex\b", objection, re.I):
            self._fallbacks.add("usual_tier")
            yield "without service_tier, at the usual price"
        if _NO_SCHEMA.search(objection):
            self._fallbacks.add("schema_in_words")
            yield "with the output schema as an instruction, which nothing enforces"
        if _NO_IMAGES.search(objection):
            pictured = [
                f"images:{entry.id}"
                for entry in request.history
                if (isinstance(entry, Call) and entry.images)
                or (isinstance(entry, UserMessage) and any(isinstance(part, Image) for part in entry.content))
            ]
            self._fallbacks.update(pictured[:-1])
            yield "without the earlier images"
            self._fallbacks.update(pictured)
            yield "without images"
        yield from self._terms.last_resorts(request.tools, objection, said)


def parameters_of(tool: ToolSpec) -> JsonObject:
    """Gives a tool's schema with `type` and `properties`.

    Servers insist on both, even for a tool that takes nothing.
    """
    return {"type": "object", "properties": {}} | tool.parameters
