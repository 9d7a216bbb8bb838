"""What an image's first and last bytes say of it, with no decoder."""

import re

_SIGNATURES = {
    "image/png": rb"\x89PNG",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8",
    "image/webp": rb"RIFF....WEBP",
}
MEDIA_TYPES = tuple(_SIGNATURES)
"""The kinds of image that every model API takes."""


def media_type_of(data: bytes) -> str | None:
    """Tells from its first twelve bytes which of those kinds an image is."""
    return next((name for name, mark in _SIGNATURES.items() if re.match(mark, data, re.S)), None)


def is_cut_short(media_type: str, data: bytes) -> bool:
    """Tells whether an image lacks its end, as a screenshot does that was read while it was being written."""
    if media_type == "image/webp":
        return int.from_bytes(data[4:8], "little") + 8 > len(data)
    return {"image/png": b"IEND", "image/jpeg": b"\xff\xd9", "image/gif": b"\x00;"}[media_type] not in data


def sides_of(media_type: str, data: bytes) -> tuple[int, int]:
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
