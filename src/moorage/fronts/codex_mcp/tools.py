"""The two tools: their schemas, their arguments as the domain's values, and their results."""

import re
from difflib import get_close_matches
from typing import Any, get_args

from msgspec import Struct

from moorage.domain.errors import InvalidInputError
from moorage.domain.settings import SandboxMode, SettingsChange
from moorage.wire.codec import encode, valid_text
from moorage.wire.mcp import JsonObject

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def _text(description: str, *choices: str) -> JsonObject:
    return {"type": "string", "description": description, **({"enum": choices} if choices else {})}


_START = {
    "prompt": _text("The task. The agent sees nothing of your conversation, so say all that it needs."),
    "model": _text("The model to use in place of the configured one."),
    "profile": _text("A profile of config.toml to take the settings from."),
    "cwd": _text("The directory to work in. A relative path starts from this server's, which is also the default."),
    "approval-policy": _text(
        "When the user is asked. untrusted: before all but plain reads. on-request: before leaving the sandbox. "
        "on-failure: the same as on-request. never: what would need approval is refused.",
        *("untrusted", "on-failure", "on-request", "never"),
    ),
    "sandbox": _text("What commands and patches may change without approval.", *get_args(SandboxMode)),
    "config": {
        "type": "object",
        "description": "Keys of config.toml, dotted or nested, to override for this thread.",
        "additionalProperties": True,
    },
    "base-instructions": _text("Takes the place of the agent's own system prompt."),
    "developer-instructions": _text("Standing instructions, given to the model in addition to its system prompt."),
    "compact-prompt": _text("What the model is asked when a long thread has to be summarised."),
}
_REPLY = {
    "threadId": _text(
        "The thread to continue, as an earlier result gave it. Required, unless conversationId is given."
    ),
    "conversationId": _text("The old name of threadId."),
    "prompt": _text("The next message of the thread."),
}
_OUTPUT = {
    "type": "object",
    "properties": {"threadId": {"type": "string"}, "content": {"type": "string"}},
    "required": ["threadId", "content"],
}
TOOLS = [
    {
        "name": "codex",
        "title": "Codex",
        "description": "Gives a task to a coding agent, which reads files, runs commands and edits, in a new thread. "
        "Returns its last message, and a threadId for codex-reply.",
        "inputSchema": {"type": "object", "properties": _START, "required": ["prompt"], "additionalProperties": False},
        "outputSchema": _OUTPUT,
    },
    {
        "name": "codex-reply",
        "title": "Codex Reply",
        "description": "Continues a stored thread of the coding agent, with its history and settings. "
        "Returns the agent's last message.",
        "inputSchema": {"type": "object", "properties": _REPLY, "required": ["prompt"]},
        "outputSchema": _OUTPUT,
    },
]


class Setup(Struct, frozen=True):
    """The arguments that choose a thread's configuration. They may hold secrets, so the log does not have them."""

    profile: str | None = None
    config: JsonObject = {}


class CodexArguments(Struct, frozen=True):
    """The arguments of `codex`."""

    prompt: str
    change: SettingsChange
    setup: Setup


class CodexReplyArguments(Struct, frozen=True):
    """The arguments of `codex-reply`."""

    prompt: str
    thread_id: str


def parse_call(name: object, arguments: object) -> CodexArguments | CodexReplyArguments:
    """Checks and reads the arguments of a call of either tool. Raises InvalidInputError."""
    if name == "codex":
        given = _checked(arguments, _START, is_closed=True)
        policy = given.get("approval-policy")
        change = SettingsChange(
            cwd=given.get("cwd"),
            model=given.get("model"),
            approval="on-request" if policy == "on-failure" else policy,
            sandbox=given.get("sandbox"),
            base_instructions=given.get("base-instructions"),
            developer_instructions=given.get("developer-instructions"),
            compact_prompt=given.get("compact-prompt"),
        )
        return CodexArguments(given["prompt"], change, Setup(given.get("profile"), given.get("config", {})))
    if name == "codex-reply":
        given = _checked(arguments, _REPLY, is_closed=False)
        return CodexReplyArguments(given["prompt"], _thread_id(given.get("threadId") or given.get("conversationId")))
    raise InvalidInputError(f"Unknown tool '{str(name)[:100]}'. Call codex or codex-reply.")


def result(text: str, thread_id: str | None, *, is_error: bool = False) -> JsonObject:
    """Makes a call's result.

    Clients show their model either the text or the structured content, so each is complete.
    """
    text = valid_text(text)
    reply: JsonObject = {"content": [{"type": "text", "text": text}]}
    if thread_id:
        reply["content"].append({"type": "text", "text": f"threadId: {thread_id}"})
        reply["structuredContent"] = {"threadId": thread_id, "content": text}
    return reply | {"isError": True} if is_error else reply


def _checked(arguments: object, fields: JsonObject, *, is_closed: bool) -> dict[str, Any]:
    """Checks arguments against their fields. Null or empty text, which models fill in, counts as leaving one out."""
    if not isinstance(arguments, dict | None):
        raise InvalidInputError('`arguments` must be an object, such as {"prompt": "Fix the tests"}.')
    given = {key: value for key, value in (arguments or {}).items() if value not in (None, "")}
    for key, value in given.items():
        if key in fields:
            _check(key, value, fields[key])
        elif is_closed:
            alike = get_close_matches(key[:100], fields, 1)
            fix = f"Did you mean `{alike[0]}`?" if alike else f"The arguments are: {', '.join(fields)}."
            raise InvalidInputError(f"Unknown argument `{key[:100]}`. {fix}")
    if not given.get("prompt", "").strip():
        raise InvalidInputError("`prompt` is missing or empty. Say there what the agent should do.")
    return given


def _check(key: str, value: object, field: JsonObject) -> None:
    if field["type"] == "object" and not isinstance(value, dict):
        raise InvalidInputError(f'`{key}` must be an object, such as {{"model_reasoning_effort": "high"}}.')
    if field["type"] == "string" and not isinstance(value, str):
        raise InvalidInputError(f"`{key}` must be a string.")
    if "enum" in field and value not in field["enum"]:
        shown = encode(value).decode()[:100]
        raise InvalidInputError(f"`{key}` cannot be {shown}. Use one of: {', '.join(field['enum'])}.")


def _thread_id(given: str | None) -> str:
    if given is None:
        raise InvalidInputError("`threadId` is missing. Give the one from an earlier result, or call codex.")
    if not _UUID.fullmatch(thread_id := given.strip().lower()):
        raise InvalidInputError(f"`threadId` must be a UUID, and {given[:100]!r} is none. Copy it from the result.")
    return thread_id
