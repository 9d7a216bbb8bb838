"""Turning a saved prompt and the words typed after its name into a message. Nothing is run or read for that."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from moorage.config.prompts.finding import SavedPrompt
from moorage.domain.errors import InvalidInputError
from moorage.domain.inputs import MAX_TEXT_BYTES

_RESTRICTIONS = ("disallowedtools", "tools", "hooks", "agent", "permissionmode", "permission", "permissions", "sandbox")
_WITHOUT_EFFECT = {
    "allowedtools": "it neither grants nor limits anything, and the thread's sandbox and approvals apply",
    "model": "the thread's model answers, so choose another for the thread first",
    "effort": "the thread's effort applies",
    "context": "the prompt runs in this thread",
}
_WORD = re.compile(r"""(\w+=)?(?:"([^"]*)"(?!\S)|'([^']*)'(?!\S)|(\S+))""")
_SHELL = re.compile(r"(?<!\S)!`([^`\n]+)`|^```!\n([^`]*)\n```", re.M)
_CODEX_PLACE = re.compile(r"\$(\$|[1-9]|[A-Z][A-Z0-9_]*)")
_CLAUDE_PLACE = re.compile(r"\\\$(?=\d|ARGUMENTS)|\$(ARGUMENTS\[\d{1,2}\]|\d{1,2}(?!\w|[.,]\d)|[A-Za-z_]\w*)")
_MOST_WORDS_LENGTH = 1 << 16


class Expansion(NamedTuple):
    """The message for the model, and what to tell the user about it."""

    text: str
    warnings: list[str]


def expand(prompt: SavedPrompt, typed: str, model: str = "") -> Expansion:
    """Expands a prompt for a thread of this model.

    Raises InvalidInputError if the prompt has a restriction that cannot be kept, or lacks an argument.
    """
    said = {re.sub(r"\W", "", key): key for key, value in prompt.fields.items() if value not in ("", "[]", "{}")}
    if not prompt.is_for_people:
        raise InvalidInputError(f"/{prompt.name} was not sent, since {prompt.path} says `user-invocable: false`.")
    if restriction := next((said[key] for key in _RESTRICTIONS if key in said), None):
        raise InvalidInputError(
            f"/{prompt.name} was not sent, since moorage cannot enforce its `{restriction}`. Take that out of "
            f"{prompt.path}, and restrict the thread's permissions instead."
        )
    if "model" in said and prompt.fields[said["model"]].lower() in _names_of(model.lower()):
        del said["model"]
    warnings = [
        f"/{prompt.name} has `{said[key]}`, which moorage ignores: {instead}."
        for key, instead in _WITHOUT_EFFECT.items()
        if key in said
    ]
    if prompt.scope == "prompts":
        return Expansion(_as_codex_does(prompt, typed), warnings)
    body, commands = _SHELL.subn(lambda found: f"(run `{found[1] or found[2]}` to see this)", prompt.body)
    if commands:
        warnings.append(f"/{prompt.name} has shell commands, which were not run. The model is asked to run them.")
    return Expansion(_as_claude_does(prompt._replace(body=body), typed), warnings)


def _names_of(model: str) -> set[str]:
    """Gives the values of `model` that this model satisfies, such as `sonnet` for claude-sonnet-4-5."""
    return {"inherit", model, model.rpartition("/")[2], *re.findall("haiku|sonnet|opus", model)}


def _as_codex_does(prompt: SavedPrompt, typed: str) -> str:
    words, places = list(_words(typed)), set(_CODEX_PLACE.findall(prompt.body))
    names = sorted(each for each in places if each[0].isalpha() and each != "ARGUMENTS")
    given = {key: value for key, _, value in (word.partition("=") for word in words if "=" in word)}
    if missing := [f"{name}=…" for name in names if name not in given]:
        raise InvalidInputError(f"/{prompt.name} needs {' '.join(missing)}. Put a value with spaces in quotes.")
    numbered = dict(zip("123456789", [*words, *[""] * 9], strict=False))
    values = given | numbered | {"$": "$", "ARGUMENTS": typed}
    is_all_used = all(str(n) in places or word.partition("=")[0] in names for n, word in enumerate(words, 1))
    text = _filled(_CODEX_PLACE, prompt, lambda found: values[found[1]])
    return text if "ARGUMENTS" in places or (is_all_used and words) else _with_arguments(text, typed)


def _as_claude_does(prompt: SavedPrompt, typed: str) -> str:
    words, places = list(_words(typed)), set(_CLAUDE_PLACE.findall(prompt.body))
    names = re.findall(r"\w+", prompt.fields.get("arguments", ""))
    # Claude Code counts from $0, and used to count from $1. A file that never names the first word is of the old kind.
    first = 0 if places & {"0", "ARGUMENTS[0]", *names[:1]} else 1
    values, unused = dict.fromkeys(names, "") | {"ARGUMENTS": typed}, 0
    for index, word in enumerate(words):
        keys = [str(index + first), f"ARGUMENTS[{index}]", *names[index : index + 1]]
        values |= dict.fromkeys(keys, word)
        unused += places.isdisjoint(keys)
    text = _filled(_CLAUDE_PLACE, prompt, lambda found: values.get(found[1], found[0]) if found[1] else "$")
    return text if "ARGUMENTS" in places or (words and not unused) else _with_arguments(text, typed)


def _words(typed: str) -> Iterator[str]:
    """Splits at spaces outside quotes. An apostrophe is no mistake, and a very long text has no words."""
    for key, *forms in _WORD.findall(typed) if len(typed) <= _MOST_WORDS_LENGTH else ():
        yield key + "".join(forms)


def _filled(places: re.Pattern[str], prompt: SavedPrompt, value: Callable[[re.Match[str]], str]) -> str:
    if sum(len(value(found)) for found in places.finditer(prompt.body)) > MAX_TEXT_BYTES:
        raise InvalidInputError(f"/{prompt.name} would be over {MAX_TEXT_BYTES >> 20} MiB. Give it less text.")
    return places.sub(value, prompt.body)


def _with_arguments(text: str, typed: str) -> str:
    """Adds what was typed, for a prompt that has no place for all of it."""
    return f"{text}\n\nARGUMENTS: {typed}" if typed else text
