"""Giving an image a form that every model API takes. One that is too large is scaled down in a worker."""

import asyncio
import binascii
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TypeVar

from msgspec.structs import replace

from moorage.domain.errors import InvalidInputError
from moorage.domain.items import Image, Text, UserMessage
from moorage.files.guarded import MayRead, anything, read_guarded
from moorage.files.image_headers import media_type_of, sides_of
from moorage.wire.binary import decode_base64

T = TypeVar("T")

MAX_BYTES = 3_750_000
"""In base64 that is 5 MB, the lowest of the providers' limits. A refused image would fail every later turn."""
MAX_SIDE = 8000
MAX_PIXELS = 25_000_000
MOST_OPENED_BYTES = 64 << 20
MOST_OPENED_PIXELS = 128_000_000

_MOST_LETTERS = MAX_BYTES // 3 * 4
_HEAD_LETTERS = 1 << 18
"""Enough to get past a camera's notes, to where a JPEG gives its size."""


def is_large(data: bytes) -> bool:
    """Whether an image has more bytes or more pixels than a model is sent."""
    width, height = _sides(data)
    return len(data) > MAX_BYTES or max(width, height) > MAX_SIDE or width * height > MAX_PIXELS


def as_it_is(data: bytes) -> Image:
    return Image(f"data:{media_type_of(data)};base64,{binascii.b2a_base64(data, newline=False).decode()}")


def scaled(data: bytes) -> Image:
    """Scales an image down, and notes its size before. Only a worker may call this. Raises ValueError."""
    from moorage.files.scaling import scale  # it imports Pillow

    smaller, before, after = scale(data, MAX_BYTES, MAX_SIDE, MOST_OPENED_PIXELS)
    change = "compressed" if before == after else f"scaled down to {after[0]}x{after[1]}"
    note = (
        f"[moorage: the original image has {before[0]}x{before[1]} pixels and {len(data):,} bytes, and was {change}.]"
    )
    return replace(as_it_is(smaller), note=note)


async def read_image(path: str, may_read: MayRead = anything) -> Image:
    """Reads an image file, and scales it down if need be. Raises InvalidInputError."""
    try:
        data = await asyncio.to_thread(read_guarded, path, MOST_OPENED_BYTES + 1, may_read)
    except (OSError, ValueError) as error:
        raise InvalidInputError(f"{path} cannot be read: {getattr(error, 'strerror', error)}") from None
    if len(data) > MOST_OPENED_BYTES:
        raise InvalidInputError(f"{path} is over {MOST_OPENED_BYTES >> 20} MiB, too large to open; make a smaller copy")
    _check(data, path)
    return await _from_worker(scaled, data, path) if is_large(data) else as_it_is(data)


def image_in(encoded: str, name: str) -> Image:
    """Checks an image in base64 or in a data URL, which `fitted` must then be given. Raises InvalidInputError."""
    is_long = len(encoded) > _MOST_LETTERS + 100
    try:
        data = _head(encoded) if is_long else decode_base64(encoded, is_strict=False)
    except ValueError:
        raise InvalidInputError(f"{name} is not valid base64; attach it again") from None
    _check(data, name)
    if not is_long:
        return as_it_is(data)
    return Image(encoded if encoded.startswith("data:") else f"data:{media_type_of(data)};base64,{encoded}")


async def fitted(message: UserMessage) -> UserMessage:
    """Scales down a message's large images. Raises InvalidInputError."""
    return replace(message, content=tuple([await _fitted(part) for part in message.content]))


async def fitted_or_named(parts: Iterable[Text | Image]) -> list[Text | Image]:
    """Scales down the large images of a result, and puts the reason in place of one that cannot be."""
    found: list[Text | Image] = []
    for part in parts:
        try:
            found.append(await _fitted(part))
        except InvalidInputError as error:
            found.append(Text(f"[moorage: {error}]"))
    return found


async def _fitted(part: Text | Image) -> Text | Image:
    if isinstance(part, Image) and part.url.startswith("data:"):
        with suppress(ValueError):  # what is no image is left out of each request, with a note
            if media_type_of(head := _head(part.url)) and (len(part.url) > _MOST_LETTERS + 100 or is_large(head)):
                return await _from_worker(_scaled_url, part.url, "the image")
    return part


def _scaled_url(url: str) -> Image:
    return scaled(decode_base64(url, is_strict=False))


async def _from_worker(function: Callable[[T], Image], given: T, name: str) -> Image:
    from moorage.runtime.worker import in_worker  # most daemons never need it

    try:
        return await in_worker(function, given)
    except ValueError as error:
        raise InvalidInputError(f"{name} is too large to send, and cannot be scaled down: {error}") from None


def _head(encoded: str) -> bytes:
    letters = "".join(encoded[:_HEAD_LETTERS].rpartition(";base64,")[2].split())
    return decode_base64(letters[: len(letters) // 4 * 4], is_strict=False)


def _sides(data: bytes) -> tuple[int, int]:
    return sides_of(media_type, data) if (media_type := media_type_of(data)) else (0, 0)


def _check(data: bytes, name: str) -> None:
    if not media_type_of(data):
        raise InvalidInputError(f"{name} is not a PNG, JPEG, GIF or WebP image; convert it to one")
    width, height = _sides(data)
    if width * height > MOST_OPENED_PIXELS:
        raise InvalidInputError(f"{name} has over {MOST_OPENED_PIXELS:,} pixels, too many to open; make a smaller copy")
