"""What the fuzz targets share. A target takes bytes, and raises if a parser breaks a promise on them."""

import json
import zlib
from collections.abc import Callable
from itertools import pairwise
from random import Random
from typing import NamedTuple

NOT_JSON = object()


class Target(NamedTuple):
    check: Callable[[bytes], None]
    seeds: list[bytes]


TARGETS: dict[str, Target] = {}


def target(*seeds):
    def register(check):
        TARGETS[check.__name__] = Target(check, [each.encode() if isinstance(each, str) else each for each in seeds])
        return check

    return register


def dice(data):
    """Choices that follow from the input, so that its file alone repeats a finding."""
    return Random(zlib.crc32(data))


def chunks(data):
    """`data` in pieces, some of them empty."""
    roll = dice(data)
    points = sorted(roll.choices(range(len(data) + 1), k=roll.choice((1, 3, 40))))
    return [data[start:end] for start, end in pairwise([0, *points, None])]


def text_of(data):
    return data.decode(errors="replace")


def plain_json(text, **options):
    """What the standard library reads, or NOT_JSON for what is not JSON, is very deep, or is beyond UTF-8 or floats."""
    try:
        if text.count("[") + text.count("{") < 30:
            value = json.loads(text, **options)
            json.dumps([value, json.loads(text, object_pairs_hook=list)], ensure_ascii=False, allow_nan=False).encode()
            return value
    except ValueError:
        pass
    return NOT_JSON
