"""`moorage mcp call`: what the server said goes to stdout, and all else to stderr."""

import json
import shlex
import sys
from argparse import Namespace
from collections.abc import Sequence

from moorage.cli.commands.mcp.client import PooledServer, reach_server, suggest
from moorage.cli.ui.terminal import harmless, one_line, remark
from moorage.cli.ui.values import kinds_of, parse_json, properties_of, required_of, typed
from moorage.client.conversation import Message
from moorage.config.keys import nearest
from moorage.domain.errors import InvalidInputError
from moorage.files.text import decode_text

MAX_ARGUMENT_BYTES = 8 << 20
_WIDTH = 200


def call(options: Namespace) -> int:
    words = list(options.words)
    if options.resource is not None and words:
        raise InvalidInputError("--resource takes no tool and no arguments. Write a template's values into the URI.")
    if options.resource is None and options.prompt is None and not words:
        raise InvalidInputError(f"Name a tool, or give --resource or --prompt. {_see_tools(options.name)}")
    tool = words.pop(0) if options.resource is None and options.prompt is None else None
    whole = _whole_object(words)
    with reach_server(options) as server:
        if options.resource is not None:
            result = server.request("resources/read", {"uri": options.resource})
        elif tool is None:
            schema = PooledServer.prompt_schema(_find(server, "prompt", options.prompt))
            given = _pairs(words, schema) if whole is None else whole
            texts = {key: each if isinstance(each, str) else json.dumps(each) for key, each in given.items()}
            result = server.request("prompts/get", {"name": options.prompt, "arguments": texts})
        else:
            found = _find(server, "tool", tool)
            given = _pairs(words, found.get("inputSchema")) if whole is None else whole
            result = server.request("tools/call", {"name": tool, "arguments": given})
    if options.json:
        print(json.dumps(result, indent=2))
    else:
        _show(result)
    if result.get("isError") is True:
        remark("moorage: The tool reported an error.")
        return 1
    return 0


def _see_tools(server: str) -> str:
    return f"`moorage mcp tools {shlex.quote(server)}` shows what there is."


def _find(server: PooledServer, kind: str, name: str) -> Message:
    if kind == "tool" and name in server.definition.disabled_tools:
        raise InvalidInputError(f"'{name}' is among the `disabled_tools` of '{server.name}'. Take it out of that list.")
    named = {str(each.get("name")): each for each in server.listing(f"{kind}s")}
    if name not in named:
        where = " among its `enabled_tools`" if kind == "tool" and not server.definition.allows(name) else ""
        advice = suggest(name, named, _see_tools(server.name))
        raise InvalidInputError(f"MCP server '{server.name}' has no {kind} '{name}'{where}. {advice}")
    return named[name]


def _whole_object(words: Sequence[str]) -> Message | None:
    """Reads arguments that are given as one JSON object. Returns None if they are KEY=VALUE pairs."""
    if list(words) == ["-"]:
        if len(data := sys.stdin.buffer.read(MAX_ARGUMENT_BYTES + 1)) > MAX_ARGUMENT_BYTES:
            raise InvalidInputError(f"The arguments are over {MAX_ARGUMENT_BYTES >> 20} MiB. Give less at a time.")
        text = decode_text(data, "The piped input")
    elif words and words[0].lstrip().startswith(("{", "[")):
        text = " ".join(words)
    else:
        for place, word in enumerate(words, 1):
            if not word.partition("=")[0] or "=" not in word:
                raise InvalidInputError(
                    f"Argument {place} is not KEY=VALUE. Put quotes around a value that has spaces."
                )
        return None
    try:
        value = parse_json(text)
    except ValueError as error:
        advice = """Write them in single quotes, as in '{"key": "value"}', or as KEY=VALUE."""
        raise InvalidInputError(f"The arguments are not JSON: {error}. {advice}") from None
    if not isinstance(value, dict):
        raise InvalidInputError('The arguments must be one JSON object, such as {"key": "value"}.')
    return value


def _pairs(words: Sequence[str], schema: object) -> Message:
    """Reads KEY=VALUE arguments, each as the type that the schema gives it."""
    known, given = properties_of(schema), Message()
    for key, _, text in (word.partition("=") for word in words):
        if known and key not in known:
            _check_extra(key, known, schema)
        try:
            value = typed(text, known.get(key), schema)
        except ValueError as error:
            raise InvalidInputError(f"The argument `{key}` {error}.") from None
        if key not in given:
            given[key] = value
        elif "array" in kinds_of(known.get(key), schema):
            given[key] = [*_listed(given[key]), *_listed(value)]
        else:
            raise InvalidInputError(f"The argument `{key}` is given twice. Keep one.")
    if missing := [key for key in required_of(schema) if key not in given]:
        raise InvalidInputError(f"A required argument is missing. Add {' '.join(f'{key}=...' for key in missing)}")
    return given


def _check_extra(key: str, known: Message, schema: object) -> None:
    """Refuses an argument that the schema does not allow.

    Most servers ignore a mistyped argument, and then do something else than was meant.
    """
    is_open = isinstance(schema, dict) and schema.get("additionalProperties", False) is not False
    if not is_open:
        guess = nearest(key, frozenset(known), 0.6)
        advice = f"Did you mean `{guess}`?" if guess else f"There are: {', '.join(known)}."
        raise InvalidInputError(f"There is no argument `{key}`. {advice} A JSON object is sent without this check.")


def _listed(value: object) -> list[object]:
    return [] if value is None else value if isinstance(value, list) else [value]


def _show(result: Message) -> None:
    parts = [*_listed(result.get("content")), *_listed(result.get("contents"))]
    texts = [text for part in parts if (text := _show_part(part)) is not None]
    messages = [each for each in _listed(result.get("messages")) if isinstance(each, dict)]
    for message in messages:
        _say(f"[{message.get('role')}]")
        for part in _listed(message.get("content")):
            _show_part(part)
    if (structured := result.get("structuredContent")) is None:
        if not parts and not messages:
            remark("The result is empty.")
    elif not texts:
        _say(json.dumps(structured, indent=2, ensure_ascii=False))
    elif not any(_repeats(text, structured) for text in texts):
        remark("[Not shown: structured content. --json has it]")


def _show_part(part: object) -> str | None:
    """Prints one part of a result, or a remark in its place. Returns the text that it printed, if any."""
    match part:
        case {"text": str(text)} | {"resource": {"text": str(text)}}:
            _say(text)
            return text
        case {"type": "resource_link", "uri": uri}:
            remark(f"[A link to {one_line(str(uri), 10 * _WIDTH)}, which --resource reads]")
        case {"resource": dict(inner)}:
            _show_part(inner)
        case dict():
            data = part.get("data") or part.get("blob")
            size = f"{len(data.rstrip('=')) * 3 // 4} bytes" if isinstance(data, str) else None
            facts = ", ".join(str(each) for each in (part.get("uri"), part.get("mimeType"), size) if each)
            label = one_line(f"{part.get('type') or 'binary data'}{f' ({facts})' if facts else ''}", _WIDTH)
            remark(f"[Not shown: {label}. --json has it]")
        case _:
            remark("[Not shown: a part of no known kind. --json has it]")
    return None


def _repeats(text: str, structured: object) -> bool:
    """Says whether the text only repeats the structured content."""
    # The SDKs wrap a result that is not an object in one.
    same = [structured, *structured.values()] if isinstance(structured, dict) and len(structured) == 1 else [structured]
    try:
        return text in same or parse_json(text) in same
    except ValueError:
        return False


def _say(text: str) -> None:
    print(harmless(text), end="" if text.endswith("\n") else "\n", flush=True)
