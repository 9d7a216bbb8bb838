"""Identifiers and timestamps."""

import os
import time


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def new_id() -> str:
    """Makes a UUIDv7. Codex's clients insist on UUIDs, and these sort by time of creation."""
    milliseconds, nanoseconds = divmod(time.time_ns(), 1_000_000)
    fraction = nanoseconds * 4096 // 1_000_000
    random = int.from_bytes(os.urandom(8)) >> 2 | 1 << 63
    text = f"{milliseconds:012x}7{fraction:03x}{random:016x}"
    return f"{text[:8]}-{text[8:12]}-{text[12:16]}-{text[16:20]}-{text[20:]}"


def new_question_id() -> int:
    """Makes a number for a question that JavaScript can hold exactly.

    It is random, so that an answer meant for a daemon that died fits no question of the next.
    """
    return int.from_bytes(os.urandom(6))
