"""Images and long texts, each of which follows from its seed, so that any copy of one can be checked by itself."""

import json
import re
from base64 import b64encode
from functools import lru_cache
from random import Random

_PNG = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\1\0\0\0\1"
_LEAD = b64encode(_PNG).decode()
_START = re.compile(rf"{_LEAD}(\d{{8}})|long-(\d{{8}}):")
_LETTERS = 'abc xyz\n\t"\\/<{é€😀'
_LARGE_EVERY = 200


def new_seed(random):
    """A third are from a small stock, so that unrelated threads have the same content."""
    return f"{random.randrange(1, 6 if random.random() < 0.3 else 10**8):08}"


@lru_cache(64)
def image(seed):
    """In base64. A few are of 2 MB."""
    random = Random(seed)
    size = random.randint(4000, 12_000) if int(seed) % _LARGE_EVERY else 2_000_000
    return _LEAD + seed + b64encode(random.randbytes(size) + b"IEND").decode()


@lru_cache(64)
def text(seed):
    """It is short enough for the model to be sent all of it."""
    random = Random(seed)
    return f"long-{seed}:{''.join(random.choices(_LETTERS, k=random.randint(4000, 9000)))}:end"


def intact(kind, seed):
    """What stands for a true copy in abridged JSON. For an image it is still base64."""
    return f"{_LEAD}{seed}intactOK" if kind == "image" else f"long-{seed}:intact:end"


def abridged(value):
    """The JSON of `value`, with a mark in place of each true copy, since a run could not keep them all."""
    whole, parts, done = json.dumps(value), [], 0
    for found in _START.finditer(whole):
        kind, seed = ("image", found[1]) if found[1] else ("text", found[2])
        copy = f'{image(seed)}"' if kind == "image" else json.dumps(text(seed))[1:-1]
        if whole.startswith(copy, found.start()):
            parts += [whole[done : found.start()], intact(kind, seed)]
            done = found.start() + len(copy) - (kind == "image")
    return "".join([*parts, whole[done:]])


def damaged_images(text):
    """The seeds of the images in abridged JSON that are no true copies. Unlike a text, an image is never shortened."""
    return re.findall(rf"{_LEAD}(?!\d{{8}}intactOK)(.{{0,8}})", text)
