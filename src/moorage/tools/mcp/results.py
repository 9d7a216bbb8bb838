"""What the model gets of an MCP result: every part, as text, as an image, or as a file that a note names."""

import asyncio
import re
from contextlib import suppress
from typing import Any, NamedTuple

from moorage.domain.items import Image
from moorage.files.text import NotTextError, decode_exactly
from moorage.providers.images import image_from
from moorage.tools.output.excerpt import shorten
from moorage.tools.output.spill import Spill
from moorage.wire.binary import decode_base64
from moorage.wire.codec import decode_any, encode, valid_text
from moorage.wire.mcp import JsonObject, member

MOST_IMAGES = 8
MOST_FILES = 32

_MEDIA_TYPE = re.compile(r"[\w.+-]{1,40}/(?:x-)?([\w.+-]{1,80})", re.A)
_TEXTUAL = re.compile(r"text/|application/(.*\+)?(json|xml|yaml|toml)$")
_SUFFIXES = {"plain": "txt", "mpeg": "mp3", "svg+xml": "svg"}
_SHORTEST_REPEAT = 64
_ENVELOPE = ("content", "structuredContent", "isError", "resultType", "_meta")


class Shown(NamedTuple):
    """The text and the images that the model gets of one result."""

    text: str
    images: tuple[Image, ...]


async def shown(result: JsonObject, budget: int, spill: Spill) -> Shown:
    content = result.get("content")
    blocks = content if isinstance(content, list) else [content] if content else []
    reading = _Reading(budget, spill)
    if all(isinstance(block, dict) and block.get("type") == "text" for block in blocks):
        return reading.of(result, blocks)
    return await asyncio.to_thread(reading.of, result, blocks)


class _Reading:
    def __init__(self, budget: int, spill: Spill) -> None:
        self._budget, self._spill = budget, spill
        self._images: list[Image] = []
        self._file_notes: list[str] = []
        self._payloads: list[str] = []

    def of(self, result: JsonObject, blocks: list[Any]) -> Shown:
        texts = [self._block(block) for block in blocks]
        # The second is where the protocol's first version had it.
        structured = result.get("structuredContent", result.get("toolResult"))
        if structured is None and not blocks:  # a server with no SDK may return its value as the result itself
            structured = {key: value for key, value in result.items() if key not in _ENVELOPE} or None
        if structured is not None and not _repeats(structured, blocks, texts):
            text = encode(structured).decode()
            for payload in self._payloads:
                text = text.replace(payload, "[moorage: the data above]")
            texts.append(text)
        text = shorten("\n".join(texts) or "(no output)", self._budget, self._spill)
        return Shown("\n".join([text, *(note for note in self._file_notes if note not in text)]), tuple(self._images))

    def _block(self, block: Any) -> str:
        if not isinstance(block, dict):
            return block if isinstance(block, str) else encode(block).decode()
        kind, resource = block.get("type"), member(block, "resource")
        if kind in ("text", None) and isinstance(block.get("text"), str):
            return str(block["text"])
        if kind == "resource_link":
            fields = {key: value for key, value in block.items() if key not in ("type", "icons", "_meta")}
            return f"[moorage: a link to a resource: {encode(fields).decode()}]"
        if kind == "resource" and (body := self._body(resource, "blob")) is not None:
            return f"[moorage: the resource {resource.get('uri', 'with no URI')}]\n{body}"
        if kind == "image" and "data" in (source := member(block, "source")):  # as Anthropic's API has it
            return self._body(source | {"mimeType": source.get("media_type")}, "data") or encode(block).decode()
        if kind in ("image", "audio") and (body := self._body(block, "data")) is not None:
            return body
        return encode(block).decode()

    def _body(self, holder: JsonObject, key: str) -> str | None:
        """None leaves the block as JSON, where nothing of it is lost."""
        text, payload = holder.get("text"), holder.get(key)
        if not payload or not isinstance(payload, str):
            return text if isinstance(text, str) else None
        if len(self._file_notes) >= MOST_FILES or (data := _decoded(payload)) is None:
            return None
        if len(payload) >= _SHORTEST_REPEAT and len(self._payloads) < MOST_FILES:
            self._payloads.append(payload)
        body = self._binary(data, str(holder.get("mimeType")).lower())
        return f"{text}\n{body}" if text and isinstance(text, str) else body

    def _binary(self, data: bytes, claimed: str) -> str:
        found = _MEDIA_TYPE.match(claimed)
        media_type, subtype = (found[0], found[1]) if found else ("unknown", "bin")
        image = image_from(data)
        if isinstance(image, Image) and len(self._images) < MOST_IMAGES:
            self._images.append(image)
            return f"[moorage: image {len(self._images)} is attached.]"
        with suppress(NotTextError):
            if _TEXTUAL.match(media_type):
                return decode_exactly(data, media_type)
        if isinstance(image, Image):
            why = f"only {MOST_IMAGES} images of a result are"
        else:
            why = image or "you can be shown only text, and PNG, JPEG, GIF or WebP images"
        suffix = _SUFFIXES.get(subtype, subtype if subtype.isalnum() and len(subtype) <= 5 else "bin")
        try:
            where = f"It is in {self._spill.save(data, suffix)}"
        except OSError as error:
            where = f"It could not be saved: {error.strerror}"
        note = valid_text(f"[moorage: {len(data)} bytes of type {media_type} are not shown, as {why}. {where}]")
        self._file_notes.append(note)
        return note


def _decoded(payload: str) -> bytes | None:
    try:
        return decode_base64(payload, is_strict=True)
    except ValueError:
        return None


def _repeats(structured: Any, blocks: list[Any], texts: list[str]) -> bool:
    """Whether the text only repeats the structured content, as SDKs have it, perhaps wrapped in one member."""
    forms = (
        [structured, *structured.values()] if isinstance(structured, dict) and len(structured) == 1 else [structured]
    )
    if any(form in (blocks, texts) or form in texts for form in forms if form != []):
        return True
    values = [_parsed(text) for text in texts]
    return bool(values) and any(form == values or form in values for form in forms)


def _parsed(text: str) -> Any:
    with suppress(ValueError):
        if re.match(r'\s*([{\["\d-]|true|false)', text):
            return decode_any(text)
    return text
