"""Which images a model API takes. One that it refuses would fail every later request of the thread."""

import binascii
import re
from contextlib import suppress

from moorage.domain.items import Image, Text
from moorage.domain.provider import is_address
from moorage.files.image_headers import MEDIA_TYPES, media_type_of

MOST_ENCODED_BYTES = 5 * 1024 * 1024

_DATA_URL = re.compile(r"data:([\w/.+-]*)(?:;[\w=.-]+)*?;base64,")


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
        start = binascii.a2b_base64(image.url[head.end() : head.end() + 16])
        media_type = media_type_of(start) or media_type
    if media_type not in MEDIA_TYPES:
        return left_out("it is not PNG, JPEG, GIF or WebP")
    prefix = f"data:{media_type};base64,"
    return image if head[0] == prefix else Image(prefix + image.url[head.end() :])
