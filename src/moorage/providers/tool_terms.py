"""How many tools a model accepts, and with which schemas, as learnt from its provider's refusals."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence

from msgspec.structs import replace

from moorage.domain.errors import ModelError
from moorage.domain.items import Call, ModelItem
from moorage.domain.provider import WireApi
from moorage.providers.base import Note, ToolRequest, ToolSpec
from moorage.providers.fields import json_text, object_in
from moorage.providers.lessons import fingerprint
from moorage.wire.schema.dialects import Dialect, key_aliases, with_keys

_MOST_IN_CHAT = 128
_SHORT_DESCRIPTION = 1024
_LONGEST_REASON = 400

_ABOUT_A_TOOL = re.compile(r"schema|parameters|description|propert|function.?declaration", re.I)
_ABOUT_TOOLS = re.compile(
    r"schema conversion|unrecognized schema|parse grammar|(input.|function.|tool.)(schema|parameters)"
    r"|tools?\b.{0,60}\bschema|schema.{0,60}\b(tool|function)|function.?declaration",
    re.I,
)
_ABOUT_THE_ANSWER = re.compile(r"response_format|text\.format|output_config|output format", re.I)
_TOO_WORDY = re.compile(r"description.{0,40}(too long|at most|maximum length)", re.I)
_PLACE = re.compile(r"(?:function_?declarations|tools)[\[.](\d{1,5})\b(?!\]?\.function_?declarations)", re.I)
_TOO_MANY = re.compile(
    r"'tools'.{0,80}?(?:maximum length|number of items is) (\d{1,5})|at most (\d{1,5}) (?:function|tool)"
    r"|(?:too many tools|tools limit).{0,80}?max(?:imum)?\D{1,20}(\d{1,5})",
    re.I,
)

Aliases = dict[str, dict[str, str]]


class FewerToolsError(ModelError):
    """`ToolTerms.most` has been lowered, so the step is worth taking again with the tools chosen anew."""


class ToolTerms:
    """What one model has been found to accept of tools: how many, and with which schemas.

    It begins with the thread's lessons about the model. A concession is on trial until a request succeeds with it.
    """

    def __init__(self, api: WireApi, model: str, lessons: Collection[str] = ()) -> None:
        self._api, self._model = api, model.lower()
        self._proven = set(lessons)
        self._accepted: set[str] = set()
        self.on_refusal: Callable[[], None] = lambda: None
        """Called once a request has succeeded without a tool that was refused."""
        self.take_back()

    def take_back(self) -> None:
        """Drops what is on trial, after a request that failed even so: the tools were not the cause."""
        is_chat = self._api == "chat"
        self.most = _MOST_IN_CHAT if is_chat else None
        """How many tools a request may have."""
        self._dialect = Dialect.PLAIN if "gemini" in self._model else Dialect.PORTABLE if is_chat else Dialect.FULL
        self._renames = self._api == "anthropic" or "claude" in self._model
        self._dialects: dict[str, Dialect] = {}
        self._refused: dict[str, dict[str, str]] = {}
        """The reasons, by a tool's name and fingerprint."""
        self._has_news = self._has_narrowed = self._shortens = False
        for lesson in self._proven:
            self._recall(lesson)
        self._proven |= self._as_lessons()

    def _recall(self, lesson: str) -> None:
        match lesson.split(":", 3):
            case ["most_tools", most]:
                self.most = min(int(most), self.most or int(most))
            case ["schemas", dialect]:
                self._dialect = max(self._dialect, Dialect[dialect])
            case ["schema", name, dialect]:
                self._dialects[name] = max(self._dialects.get(name, Dialect.FULL), Dialect[dialect])
            case ["tool", name, version, reason]:
                self._refused.setdefault(name, {})[version] = reason
            case ["plain_keys"]:
                self._renames = True
            case ["short_descriptions"]:
                self._shortens = True

    def _as_lessons(self) -> set[str]:
        lessons = {f"schemas:{self._dialect.name}", *(f"schema:{n}:{d.name}" for n, d in self._dialects.items())}
        for name, reasons in self._refused.items():
            lessons.update(f"tool:{name}:{version}:{reason}" for version, reason in reasons.items())
        marks = {
            f"most_tools:{self.most}": self.most,
            "plain_keys": self._renames,
            "short_descriptions": self._shortens,
        }
        return lessons | {lesson for lesson, holds in marks.items() if holds}

    def why_refused(self, tool: ToolSpec) -> str | None:
        """Gives the reason for which the provider refused a tool. A tool that has changed since gets another chance."""
        return self._refused[tool.name].get(_version(tool)) if tool.name in self._refused else None

    def fitted(self, tools: Sequence[ToolSpec]) -> tuple[list[ToolSpec], Aliases]:
        """Gives the tools in the form that the model takes, and the other names that their arguments have in it."""
        aliases = {tool.name: found for tool in tools if (found := self._aliases(tool))}
        return [self._fitted(tool, aliases.get(tool.name)) for tool in self._sent(tools)], aliases

    def restored(self, call: ToolRequest, tools: Sequence[ToolSpec]) -> ToolRequest:
        """Gives a call with its arguments under the names that its server gave them."""
        aliases = next((self._aliases(tool) for tool in tools if tool.name == call.name), {})
        return replace(call, arguments=_rekeyed(call.arguments, {alias: name for name, alias in aliases.items()}))

    def accept(self, tools: Sequence[ToolSpec]) -> set[str]:
        """Notes that a request with these tools has succeeded, and gives the lessons that this proves."""
        if not tools:
            return set()
        self._accepted.update(tool.name for tool in self._sent(tools))
        if self._has_news:
            self._has_news = False
            self.on_refusal()
        learnt = self._as_lessons() - self._proven
        self._proven |= learnt
        return learnt

    def concessions(self, tools: Sequence[ToolSpec], objection: str, said: str) -> Iterator[str]:
        """Gives way to an objection step by step: plainer schemas, and then leaving out the tools that it names.

        Each step yields what to tell the user. `said` is the objection as it may be shown. Raises FewerToolsError.
        """
        sent = self._sent(tools)
        if _TOO_WORDY.search(objection):
            self._shortens = True
            yield f"with tool descriptions cut to {_SHORT_DESCRIPTION} characters"
        if limit := _TOO_MANY.search(objection):
            self._narrow(int(limit[limit.lastindex or 0]), len(sent), said)
        elif culprits := _named(sent, objection):
            while self._simplify(culprits):
                yield ""
            self._refuse(culprits, said)
            yield f"without {', '.join(tool.name for tool in culprits)}"
        elif _is_about_tools(objection):
            while self._dialect < Dialect.BARE:
                self._dialect, self._renames = Dialect(self._dialect + 1), True
                yield ""

    def last_resorts(self, tools: Sequence[ToolSpec], objection: str, said: str) -> Iterator[str]:
        """Gives up tools for an objection that names none. Raises FewerToolsError.

        Offering them through a search finds out whether it is their number, or one of the few that are found.
        """
        sent = self._sent(tools)
        foreign = [tool for tool in sent if tool.source]
        if _is_about_tools(objection) and foreign:
            suspects = [tool for tool in foreign if tool.name not in self._accepted] or foreign
            if len(suspects) > 1 and not self._has_narrowed and not self._accepted:
                self._has_narrowed = True
                self._narrow(len(sent) - 1, len(sent), said)
            self._refuse(suspects, said)
            yield f"without {', '.join(tool.name for tool in suspects[:10])}{' and more' * (len(suspects) > 10)}"

    def _narrow(self, most: int, sent: int, said: str) -> None:
        if most < min(sent, self.most or sent):
            self.most = max(most, 1)
            if most:
                raise FewerToolsError(said)

    def _sent(self, tools: Sequence[ToolSpec]) -> Sequence[ToolSpec]:
        return [tool for tool in tools if not self.why_refused(tool)] if self._refused else tools

    def _dialect_of(self, tool: ToolSpec) -> Dialect:
        return max(self._dialect, self._dialects.get(tool.name, Dialect.FULL))

    def _simplify(self, tools: Sequence[ToolSpec]) -> bool:
        plainer = {
            tool.name: Dialect(self._dialect_of(tool) + 1) for tool in tools if self._dialect_of(tool) < Dialect.BARE
        }
        self._dialects |= plainer
        if len(self._dialects) > 3:  # then it is the provider's vocabulary, and one request for each tool is too many
            self._dialect = max(self._dialect, sorted(self._dialects.values())[-4])
        return bool(plainer)

    def _refuse(self, tools: Sequence[ToolSpec], said: str) -> None:
        reason = f"the model's provider refuses it, even with a plainer schema ({said[:_LONGEST_REASON]})"
        for tool in tools:
            self._refused.setdefault(tool.name, {})[_version(tool)] = reason
        self._has_news = True

    def _aliases(self, tool: ToolSpec) -> dict[str, str]:
        return key_aliases(tool.parameters) if tool.source and (self._renames or tool.name in self._dialects) else {}

    def _fitted(self, tool: ToolSpec, aliases: dict[str, str] | None) -> ToolSpec:
        if tool.source is None:
            is_plain = self._dialect >= Dialect.PLAIN
            return replace(tool, parameters=tool.plain_parameters) if tool.plain_parameters and is_plain else tool
        dialect, text = self._dialect_of(tool), tool.description
        parameters = tool.source.in_dialect(dialect)
        if self._shortens and len(text) > _SHORT_DESCRIPTION:
            text = f"{text[: _SHORT_DESCRIPTION - 205]} ... {text[-200:]}"
        return ToolSpec(tool.name, text, with_keys(parameters, aliases) if aliases else parameters)


def _version(tool: ToolSpec) -> str:
    return fingerprint((tool.description, tool.parameters))


def _is_about_tools(objection: str) -> bool:
    return bool(_ABOUT_TOOLS.search(objection) and not _ABOUT_THE_ANSWER.search(objection))


def _named(sent: Sequence[ToolSpec], objection: str) -> list[ToolSpec]:
    if not _ABOUT_A_TOOL.search(objection):
        return []
    words, places = set(re.findall(r"[\w-]+", objection)), {int(each) for each in _PLACE.findall(objection)}
    by_name = [tool for tool in sent if tool.source and tool.name in words]
    return by_name or [tool for place, tool in enumerate(sent) if tool.source and place in places]


def renamed(entry: Note | ModelItem, aliases: Aliases) -> Note | ModelItem:
    if isinstance(entry, Call) and entry.name in aliases:
        return replace(entry, arguments=_rekeyed(entry.arguments, aliases[entry.name]))
    return entry


def _rekeyed(arguments: str, names: dict[str, str]) -> str:
    values = object_in(arguments) if names else {}
    return json_text({names.get(key, key): value for key, value in values.items()}) if values else arguments
