"""The tool request_user_input, by which the model puts questions to the user and waits for the answers."""

from typing import Annotated, Any

from msgspec import Meta, Struct
from msgspec.structs import replace

from moorage.domain.errors import InvalidInputError
from moorage.domain.events import Elicitation, InputOption, InputQuestion
from moorage.domain.ids import new_question_id
from moorage.domain.items import HiddenCall
from moorage.providers.base import ToolSpec
from moorage.tools.base import Arguments, Invocation, Origin, Tool, field, schema, typed
from moorage.tools.context import ToolContext
from moorage.tools.output.excerpt import shorten
from moorage.wire.codec import encode
from moorage.wire.mcp import JsonObject

_LONGEST_CALL = 20_000
_OWN_WORDS = "{}_other"
_WITHHELD = "[moorage: this secret answer was not stored. Ask again if you need it.]"
_NO_ANSWER = "Nobody could answer, or the user chose not to. Do not ask again: go on, and state what you assume."
_TEXT = {"type": "string"}
_QUESTION = schema(
    ["id", "header", "question", "options"],
    id=_TEXT,
    header=field("string", "Up to 12 characters."),
    question=_TEXT,
    options=field(
        "array",
        "2 or 3, the best first. The user can also answer freely.",
        items=schema(["label", "description"], label=_TEXT, description=_TEXT),
    ),
    isSecret={"type": "boolean"},
)


class _Question(Struct, rename="camel"):
    id: Annotated[str, Meta(min_length=1, max_length=100)]
    question: Annotated[str, Meta(min_length=1)]
    header: str | None = None
    options: Annotated[list[InputOption | str], Meta(max_length=10)] | None = None
    is_secret: bool | None = None

    def tidied(self) -> InputQuestion:
        options = tuple(InputOption(each) if isinstance(each, str) else each for each in self.options or ())
        return InputQuestion(self.id, self.question, self.header or "", options, bool(self.is_secret))


class _Asking(Struct):
    questions: Annotated[list[_Question], Meta(min_length=1, max_length=10)]


def tools(context: ToolContext) -> list[Tool]:
    return [RequestUserInput(context)]


class RequestUserInput:
    """Asks the user. It is offered in either mode, so that a change of mode keeps the provider's prompt cache."""

    is_offered = True

    def __init__(self, context: ToolContext) -> None:
        self._context = context
        self.spec = ToolSpec(
            "request_user_input",
            "Asks the user 1 to 3 questions, and waits." + " Only for plan mode." * context.policy.asks_only_in_plan,
            schema(["questions"], questions={"type": "array", "items": _QUESTION}),
        )

    def only_reads(self, arguments: Arguments) -> bool:
        return False  # one set of questions at a time

    async def prepare(self, origin: Origin, arguments: Arguments) -> Invocation:
        context = self._context
        if context.policy.asks_only_in_plan and not context.policy.is_planning:
            raise InvalidInputError("request_user_input is unavailable in default mode; assume, or ask in your message")
        if len(origin["arguments"]) > _LONGEST_CALL:
            raise InvalidInputError(f"the questions have over {_LONGEST_CALL} characters; shorten them")
        questions = tuple(each.tidied() for each in typed(arguments, _Asking).questions)
        if len({name for each in questions for name in (each.id, _OWN_WORDS.format(each.id))}) < 2 * len(questions):
            raise InvalidInputError("give each question an id of its own, which does not end in _other")
        item = HiddenCall(**origin)  # viewers are shown the question, and not the call
        return Invocation(item, lambda: self._run(item, questions))

    async def _run(self, item: HiddenCall, questions: tuple[InputQuestion, ...]) -> HiddenCall:
        context = self._context
        asked = Elicitation(new_question_id(), context.turn_id, "moorage", _form(questions), questions, item.id)
        async with context.recorder.asking():
            answer = await context.viewers.ask(asked)
        content = answer.content if answer.action == "accept" and isinstance(answer.content, dict) else {}
        room = context.output_budget // len(questions)
        given = {each.id: texts for each in questions if (texts := _texts(content, each.id, room))}
        if secrets := [each.id for each in questions if each.is_secret and each.id in given]:
            context.secret_outputs[item.id] = _output(given)
        return replace(item, status="completed", output=_output(given | {key: [_WITHHELD] for key in secrets}))


def _form(questions: tuple[InputQuestion, ...]) -> JsonObject:
    """Puts the questions as MCP's form. That has no field for a choice or free text, so each choice gets a second."""
    fields: JsonObject = {}
    for each in questions:
        meanings = (f"{option.label}: {option.description}" for option in each.options if option.description)
        about = {"title": each.header or each.id, "description": "\n".join([each.question, *meanings])}
        fields[each.id] = _TEXT | about
        if each.options:
            fields[each.id]["enum"] = list(dict.fromkeys(option.label for option in each.options))
            fields[_OWN_WORDS.format(each.id)] = _TEXT | {"title": f"{about['title']}, in your own words"}
    message = "\n".join(each.question for each in questions)
    return {"message": message, "requestedSchema": {"type": "object", "properties": fields}}


def _texts(content: dict[str, Any], question_id: str, room: int) -> list[str]:
    chosen = content.get(question_id)
    given = [*(chosen if isinstance(chosen, list) else [chosen]), content.get(_OWN_WORDS.format(question_id))]
    texts = [str(each) for each in given if each not in (None, "")]
    return texts if sum(map(len, texts)) <= room else [shorten("\n".join(texts), room)]


def _output(given: dict[str, list[str]]) -> str:
    answers = {"answers": {key: {"answers": texts} for key, texts in given.items()}}
    return encode(answers if given else {**answers, "note": _NO_ANSWER}).decode()
