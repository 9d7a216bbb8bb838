"""Reading an image file into a form that every model API takes."""

import re
from base64 import b64encode

from moorage.domain.errors import InvalidInputError
from moorage.domain.items import Image
from moorage.files.guarded import MayRead, anything, read_guarded

MAX_BYTES = 3_750_000
"""In base64 that is 5 MB, the lowest of the providers' limits. A refused image would fail every later turn."""
MAX_SIDE = 8000

_KINDS = {"png": rb"\x89PNG\r\n\x1a\n", "jpeg": rb"\xff\xd8\xff", "gif": rb"GIF8[79]a", "webp": rb"RIFF....WEBP"}


def read_image(path: str, may_read: MayRead = anything) -> Image:
    """Reads an image file as a data URL. It blocks, and raises InvalidInputError."""
    try:
        data = read_guarded(path, MAX_BYTES + 1, may_read)
    except (OSError, ValueError) as error:
        raise InvalidInputError(f"{path} cannot be read: {getattr(error, 'strerror', error)}") from None
    return image_of(data, path)


def image_of(data: bytes, name: str) -> Image:
    """Checks an image's kind and size, and gives it as a data URL. Raises InvalidInputError."""
    kind = next((kind for kind, magic in _KINDS.items() if re.match(magic, data, re.S)), None)
    if kind is None:
        raise InvalidInputError(f"{name} is not a PNG, JPEG, GIF or WebP image; convert it to one")
    longest = max(int.from_bytes(data[16:20]), int.from_bytes(data[20:24])) if kind == "png" else 0
    if len(data) > MAX_BYTES or longest > MAX_SIDE:
        raise InvalidInputError(f"{name} is over {MAX_BYTES} bytes or {MAX_SIDE} pixels a side; make a smaller copy")
    return Image(f"data:image/{kind};base64,{b64encode(data).decode()}")
