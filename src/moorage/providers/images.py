"""Which images a model API takes. One that it refuses would fail every later request of the thread."""

import binascii
import re
from contextlib import suppress

from moorage.domain.items import Image, Text
from moorage.domain.provider import is_address
from moorage.files.images import MAX_BYTES, MAX_SIDE

MOST_ENCODED_BYTES = 5 * 1024 * 1024

_DATA_URL = re.compile(r"data:([\w/.+-]*)(?:;[\w=.-]+)*?;base64,")
_SIGNATURES = {"image/png": b"\x89PNG", "image/jpeg": b"\xff\xd8\xff", "image/gif": b"GIF8", "image/webp": b"RIFF"}


def left_out(reason: str) -> Text:
    return Text(f"[moorage: an image is left out here, because {reason}.]")


def fit_to_send(image: Image) -> Image | Text:
    """The image under its true media type, or a note in its place."""
    if is_address(image.url):
        return image
    if not (head := _DATA_URL.match(image.url)) or head.end() == len(image.url):
        return left_out("it is neither a web address nor base64 data")
    if len(image.url) - head.end() > MOST_ENCODED_BYTES:
        return left_out(f"it is over {MOST_ENCODED_BYTES >> 20} MiB as base64")
    media_type = head[1].lower()
    with suppress(ValueError):
        start = binascii.a2b_base64(image.url[head.end() : head.end() + 8])
        media_type = next((name for name, mark in _SIGNATURES.items() if start.startswith(mark)), media_type)
    if media_type not in _SIGNATURES:
        return left_out("it is not PNG, JPEG, GIF or WebP")
    prefix = f"data:{media_type};base64,"
    return image if head[0] == prefix else Image(prefix + image.url[head.end() :])


def image_from(data: bytes) -> Image | str | None:
    """Judges bytes alone: it gives the image, or why it cannot be sent, or None if it is none of the four kinds."""
    media_type = next((name for name, mark in _SIGNATURES.items() if data.startswith(mark)), None)
    if media_type is None or (media_type == "image/webp" and data[8:12] != b"WEBP"):
        return None
    if len(data) > MAX_BYTES:
        return f"an image may have at most {MAX_BYTES} bytes"
    sides = _sides(media_type, data)
    if not all(sides) or _is_cut_short(media_type, data):
        return "the image is damaged"
    if max(sides) > MAX_SIDE:
        return f"an image may have at most {MAX_SIDE} pixels a side"
    return Image(f"data:{media_type};base64,{binascii.b2a_base64(data, newline=False).decode()}")


def _is_cut_short(media_type: str, data: bytes) -> bool:
    """Tells whether an image lacks its end, as a screenshot does that was read while it was being written."""
    if media_type == "image/webp":
        return int.from_bytes(data[4:8], "little") + 8 > len(data)
    return {"image/png": b"IEND", "image/jpeg": b"\xff\xd9", "image/gif": b"\x00;"}[media_type] not in data


def _sides(media_type: str, data: bytes) -> tuple[int, int]:
    """Reads an image's width and height, which are zero where the header does not say."""

    def little(start: int, end: int) -> int:
        return int.from_bytes(data[start:end], "little")

    if media_type == "image/png":
        return (int.from_bytes(data[16:20]), int.from_bytes(data[20:24])) if data[12:16] == b"IHDR" else (0, 0)
    if media_type == "image/gif":
        return little(6, 8), little(8, 10)
    if media_type == "image/jpeg":
        return _jpeg_sides(data)
    if data[12:16] == b"VP8X":
        return little(24, 27) + 1, little(27, 30) + 1
    if data[12:16] == b"VP8L":
        return (little(21, 25) & 0x3FFF) + 1, (little(21, 25) >> 14 & 0x3FFF) + 1
    return little(26, 28) & 0x3FFF, little(28, 30) & 0x3FFF


def _jpeg_sides(data: bytes) -> tuple[int, int]:
    at = 2
    while at + 9 <= len(data) and data[at] == 0xFF:
        marker = data[at + 1]
        if 0xC0 <= marker <= 0xCF and marker not in (0xC4, 0xC8, 0xCC):  # a frame's header
            return int.from_bytes(data[at + 7 : at + 9]), int.from_bytes(data[at + 5 : at + 7])
        at += 1 if marker == 0xFF else 2 + int.from_bytes(data[at + 2 : at + 4])
    return 0, 0
