"""What the model gets of an MCP result: every part, as text, as an image, or as a file that a note names."""

import asyncio
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from msgspec import Raw

from moorage.domain.items import Image
from moorage.files.image_headers import is_cut_short, media_type_of, sides_of
from moorage.files.images import as_it_is, is_large, scaled
from moorage.files.text import NotTextError, decode_exactly
from moorage.tools.output.excerpt import shorten_pieces
from moorage.tools.output.spill import PIECE_BYTES, Spill
from moorage.wire.binary import decode_base64
from moorage.wire.bulk import Bulk, RawJson, separators, whole
from moorage.wire.codec import decode, decode_any, encode, valid_text
from moorage.wire.mcp import JsonObject, member

MOST_IMAGES = 8
MOST_FILES = 32

_MEDIA_TYPE = re.compile(r"[\w.+-]{1,40}/(?:x-)?([\w.+-]{1,80})", re.A)
_TEXTUAL = re.compile(r"text/|application/(.*\+)?(json|xml|yaml|toml)$")
_SUFFIXES = {"plain": "txt", "mpeg": "mp3", "svg+xml": "svg"}
_SHORTEST_REPEAT = 64
_ENVELOPE = ("content", "structuredContent", "isError", "resultType", "_meta")
_FILE_MARK = "\udfff"  # half a surrogate pair, which no decoded text has
_SHORT_BYTES = 32 << 10
_LONG_BYTES = 4 << 20
_MOST_VALUES_HERE = 50_000

Convert = Callable[[JsonObject], JsonObject]


class Shown(NamedTuple):
    """One result: the text and the images that the model gets, and what is stored."""

    text: str
    images: tuple[Image, ...]
    is_error: bool
    result: Raw


class _File(NamedTuple):
    """Bytes that the model cannot be shown, and the start of the note that takes their place."""

    data: bytes
    suffix: str
    about: str


class _Read(NamedTuple):
    """A result that has been read, of which nothing is saved yet."""

    parts: list[bytes | _File]
    images: tuple[Image, ...]
    is_error: bool
    result: bytes


class _NeedsWorkerError(Exception):
    """A result has an image to scale down, which the daemon does not do itself."""


async def shown(given: RawJson, budget: int, spill: Spill, convert: Convert | None = None) -> Shown:
    """Reads a tool's result, or what `convert` makes one of. Raises ValueError.

    A short one is read on the spot, a long one in a thread, and a heavy one or one with a large image in a worker.
    """
    read = None
    with suppress(_NeedsWorkerError):
        if len(given) <= _SHORT_BYTES:
            read = _read(given, convert)
        elif not (isinstance(given, Bulk) or len(given) > _LONG_BYTES or separators(bytes(given)) > _MOST_VALUES_HERE):
            read = await asyncio.to_thread(_read, given, convert)
    if read is None:
        from moorage.runtime.worker import in_worker  # most daemons never need it

        read = await in_worker(_read, whole(given), convert, True)
    if all(isinstance(part, bytes) for part in read.parts) and sum(map(len, read.parts)) < budget:
        text = _text(read.parts, budget, spill)
    else:
        text = await asyncio.to_thread(_text, read.parts, budget, spill)
    return Shown(text, read.images, read.is_error, Raw(read.result))


def of_resource(reply: JsonObject) -> JsonObject:
    """Gives the reply to `resources/read` the shape of a tool's result."""
    contents = reply.get("contents")
    parts = contents if isinstance(contents, list) else [contents] if contents else []
    return {"content": [{"type": "resource", "resource": each} for each in parts]}


def _read(given: RawJson, convert: Convert | None, is_in_worker: bool = False) -> _Read:
    result = decode(given, JsonObject)
    result = convert(result) if convert else result
    reading = _Reading(is_in_worker)
    parts = reading.parts(result)
    # Encoded anew: what passed as raw may be JSON that only a lenient reader takes.
    return _Read(parts, tuple(reading.images), result.get("isError") is True, encode(result))


def _text(parts: list[bytes | _File], budget: int, spill: Spill) -> str:
    """Saves the files, and the text too if it is over the budget, and gives what the model reads."""
    notes = {place: _note(part, spill) for place, part in enumerate(parts) if isinstance(part, _File)}
    texts = (notes[place].encode() if isinstance(part, _File) else part for place, part in enumerate(parts))
    pieces = (text[start : start + PIECE_BYTES] for text in texts for start in range(0, len(text), PIECE_BYTES))
    text = shorten_pieces(pieces, budget, spill)
    return "\n".join([text, *(note for note in notes.values() if note not in text)])


def _note(file: _File, spill: Spill) -> str:
    try:
        where = f"It is in {spill.save(file.data, file.suffix)}"
    except OSError as error:
        where = f"It could not be saved: {error.strerror}"
    return valid_text(f"[moorage: {file.about}. {where}]")


class _Reading:
    """Turns one result's blocks into text, in which a mark stands for each file. It does no I/O."""

    def __init__(self, is_in_worker: bool) -> None:
        self._is_in_worker = is_in_worker
        self.images: list[Image] = []
        self._files: list[_File] = []
        self._payloads: list[str] = []

    def parts(self, result: JsonObject) -> list[bytes | _File]:
        content = result.get("content")
        blocks = content if isinstance(content, list) else [content] if content else []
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
        first, *rest = ("\n".join(texts) or "(no output)").split(_FILE_MARK)
        after = (part for file, text in zip(self._files, rest, strict=True) for part in (file, text.encode()))
        return [first.encode(), *after]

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
        if len(self._files) >= MOST_FILES or (data := _decoded(payload)) is None:
            return None
        if len(payload) >= _SHORTEST_REPEAT and len(self._payloads) < MOST_FILES:
            self._payloads.append(payload)
        body = self._binary(data, str(holder.get("mimeType")).lower())
        return f"{text}\n{body}" if text and isinstance(text, str) else body

    def _binary(self, data: bytes, claimed: str) -> str:
        found = _MEDIA_TYPE.match(claimed)
        media_type, subtype = (found[0], found[1]) if found else ("unknown", "bin")
        try:
            image = self._image(data)
        except ValueError as error:
            why = str(error)
        else:
            self.images.append(Image(image.url))
            return f"[moorage: image {len(self.images)} is attached.] {image.note}".rstrip()
        with suppress(NotTextError):
            if _TEXTUAL.match(media_type):
                return decode_exactly(data, media_type)
        suffix = _SUFFIXES.get(subtype, subtype if subtype.isalnum() and len(subtype) <= 5 else "bin")
        self._files.append(_File(data, suffix, f"{len(data)} bytes of type {media_type} are not shown, as {why}"))
        return _FILE_MARK

    def _image(self, data: bytes) -> Image:
        """Judges bytes alone. Raises ValueError, with the reason why the model cannot be shown them."""
        if not (media_type := media_type_of(data)):
            raise ValueError("you can be shown only text, and PNG, JPEG, GIF or WebP images")
        if not all(sides_of(media_type, data)) or is_cut_short(media_type, data):
            raise ValueError("the image is damaged")
        if len(self.images) >= MOST_IMAGES:
            raise ValueError(f"only {MOST_IMAGES} images of a result are")
        if not is_large(data):
            return as_it_is(data)
        if not self._is_in_worker:
            raise _NeedsWorkerError
        return scaled(data)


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
