"""Text from models, tools and users, made fit for an editor that renders Markdown."""

import re

from moorage.wire.codec import valid_text
from moorage.wire.markdown import fenced
from moorage.wire.mcp import JsonObject

LONGEST_TITLE = 200
LONGEST_OUTPUT = 16_000

_CONTROL = re.compile(
    r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]"
)
_LINK_OR_TAG = re.compile(r"(?<=\])\(|<(?=[A-Za-z/!])")


def block(text: str) -> JsonObject:
    return {"type": "text", "text": valid_text(text)}


def content(text: str) -> JsonObject:
    return {"type": "content", "content": block(text)}


def output(text: str) -> list[JsonObject]:
    """Renders the end of what a tool has printed, as a card's content."""
    shown = without_controls(text[-LONGEST_OUTPUT:])
    return [content(fenced(f"…{shown}" if len(text) > LONGEST_OUTPUT else shown))] if shown.strip() else []


def without_controls(text: str) -> str:
    return _CONTROL.sub("", text)


def prose(text: str) -> str:
    """Escapes links, images and tags, since a message of moorage's may quote a server or a provider."""
    return _LINK_OR_TAG.sub(r"\\\g<0>", visible(text))


def visible(text: str) -> str:
    """Escapes control and direction characters, which could hide a part of what is being approved."""
    return "".join(each if each.isprintable() or each in "\n\t" else ascii(each)[1:-1] for each in text)


def title(text: str) -> str:
    line = visible(" ".join(text[: 4 * LONGEST_TITLE].strip().replace("\n", " ⏎ ").split()))
    return line if len(line) <= LONGEST_TITLE else f"{line[: LONGEST_TITLE - 1]}…"
