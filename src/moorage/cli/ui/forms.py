"""Putting a server's own question, a form or an address to visit, to the person at the terminal."""

import json
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

from moorage.cli.ui.keyboard import choose, forget_keys, is_attended, read_line
from moorage.cli.ui.terminal import one_line, remark
from moorage.cli.ui.values import kinds_of, properties_of, required_of, typed
from moorage.client.conversation import Message

_ACTIONS = {"y": "accept", "n": "decline", "c": "cancel"}
_REFUSALS = {"n": "decline", "c": "cancel"}
_LIMITS = {
    "minimum": "at least {}",
    "maximum": "at most {}",
    "minLength": "at least {} characters",
    "maxLength": "at most {} characters",
    "minItems": "at least {} of them",
    "maxItems": "at most {} of them",
}
_BOUNDS: dict[type, tuple[str, str]] = {str: ("minLength", "maxLength"), list: ("minItems", "maxItems")}
_WIDTH = 300


def answer_server(params: Message, is_moot: Callable[[], bool]) -> Message:
    """Puts an MCP server's question to the person, and returns the reply. With no terminal, it declines.

    `is_moot` says whether the question has been answered elsewhere or withdrawn.
    """
    server, message = params["serverName"], params["message"]
    if not is_attended():
        address = f" ({params.get('url')})" if params.get("mode") == "url" else ""
        remark(f"warning: With no terminal to ask on, moorage declined a question of '{server}': {message}{address}")
        return {"action": "decline"}
    forget_keys()
    remark(f"MCP server '{server}' asks: {message}")
    if params.get("mode") == "url":
        return _visit(str(params.get("url")), is_moot)
    return _fill_in(params.get("requestedSchema"), is_moot)


def _visit(url: str, is_moot: Callable[[], bool]) -> Message:
    """Asks whether the person will visit an address, which moorage never opens unasked.

    The real host is named, since an address can be made to look like another.
    """
    try:
        parts = urlsplit(url)
        host = (parts.hostname or "").encode("idna").decode() if parts.scheme in ("http", "https") else ""
    except ValueError:
        host = ""
    if not host:
        remark(f"warning: That was declined, since it leads to no web address: {one_line(url, _WIDTH)}")
        return {"action": "decline"}
    remark(f"It wants you to open this address, on the site {host}:\n  {''.join(url.splitlines())}")
    return {"action": _ACTIONS[choose({"y": "I will open it", **_REFUSALS}, is_moot)]}


def _fill_in(schema: object, is_moot: Callable[[], bool]) -> Message:
    fields = {name: each if isinstance(each, dict) else {} for name, each in properties_of(schema).items()}
    if not fields:
        choice = choose({"y": "accept", **_REFUSALS}, is_moot)
        return {"action": _ACTIONS[choice]} | ({"content": {}} if choice == "y" else {})
    remark("Enter keeps the value in brackets, or skips an optional field. Ctrl-D declines.")
    content = {name: field["default"] for name, field in fields.items() if field.get("default") is not None}
    while True:
        for name, field in fields.items():
            if not _ask(name, field, name in required_of(schema), content, is_moot):
                return {"action": "decline"}
        remark(json.dumps(content, ensure_ascii=False))
        choice = choose({"y": "send this", "e": "edit it", **_REFUSALS}, is_moot)
        if choice != "e":
            return {"action": _ACTIONS[choice]} | ({"content": content} if choice == "y" else {})


def _ask(name: str, field: Message, is_required: bool, content: Message, is_moot: Callable[[], bool]) -> bool:
    """Asks for one field, and puts the answer into `content`. Returns False if there will be none."""
    kinds, choices = kinds_of(field, field), _choices(field)
    about = f": {field['description']}" if field.get("description") else ""
    remark(one_line(f"{field.get('title') or name}{about}", _WIDTH))
    for number, (_, title) in enumerate(choices, 1):
        remark(f"  {number}. {one_line(title, _WIDTH)}")
    hints = [
        "required" if is_required else "optional",
        *(["with commas between"] if "array" in kinds else ["yes or no"] if kinds == ["boolean"] else []),
        *([str(field["format"])] if field.get("format") else []),
        *(words.format(field[key]) for key, words in _LIMITS.items() if key in field),
    ]
    present = f" [{_shown(content[name], choices)}]" if name in content else ""
    while (line := read_line("  " + one_line(f"({', '.join(hints)}){present}", _WIDTH), is_moot)) is not None:
        try:
            if line.strip():
                content[name] = _within_limits(_value(line, field, choices), field)
            elif is_required and name not in content:
                raise ValueError("needs an answer")
        except ValueError as error:
            remark(f"  This {error}.")
        else:
            return True
    return False


def _shown(value: Any, choices: list[tuple[Any, str]]) -> str:
    """Writes a value as it would be typed."""
    if isinstance(value, list):
        return ", ".join(_shown(each, choices) for each in value)
    if isinstance(value, bool):
        return "yes" if value else "no"
    return next((title for choice, title in choices if choice == value), str(value))


def _choices(field: Message) -> list[tuple[Any, str]]:
    """Returns the values that a field offers, with their titles."""
    holder = field["items"] if isinstance(field.get("items"), dict) else field
    if isinstance(values := holder.get("enum"), list):
        names = holder.get("enumNames")
        titles = names if isinstance(names, list) and len(names) == len(values) else values
        return list(zip(values, map(str, titles), strict=True))
    options = holder.get("oneOf") or holder.get("anyOf")
    fixed = (
        [each for each in options if isinstance(each, dict) and "const" in each] if isinstance(options, list) else []
    )
    return [(each["const"], str(each.get("title") or each["const"])) for each in fixed]


def _value(line: str, field: Message, choices: list[tuple[Any, str]]) -> Any:
    def one(text: str, schema: object) -> Any:
        return _pick(text.strip(), choices) if choices else typed(text, schema or {"type": "string"}, field)

    if "array" in (kinds := kinds_of(field, field)):
        return [one(word.strip(), field.get("items")) for word in line.split(",") if word.strip()]
    return one(line, field if kinds else None)


def _pick(text: str, choices: list[tuple[Any, str]]) -> Any:
    """Returns the choice that was typed. A value or title beats a place in the list, as values may be numbers too."""
    by_place = {str(number): value for number, (value, _) in enumerate(choices, 1)}
    by_name = {label.casefold(): value for value, title in choices for label in (title, str(value))}
    exact = {str(value): value for value, _ in choices}
    for table, key in ((exact, text), (by_name, text.casefold()), (by_place, text)):
        if key in table:
            return table[key]
    raise ValueError("must be one of the choices, or its number")


def _within_limits(value: Any, field: Message) -> Any:
    least, most = _BOUNDS.get(type(value), ("minimum", "maximum"))
    size = value if isinstance(value, int | float) else len(value or "")
    for key, sign in ((least, 1), (most, -1)):
        if isinstance(limit := field.get(key), int | float) and sign * size < sign * limit:
            raise ValueError(f"must be {_LIMITS[key].format(limit)}")
    return value
