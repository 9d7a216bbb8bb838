"""Markdown on stdout, and progress on stderr."""

import os
import platform
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import psutil

T = TypeVar("T")
Figures = dict[str, float]

_COUNT_SECONDS = 2


def show_progress(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def counted(items: Sequence[T]) -> Iterator[T]:
    """Says now and then how far it is."""
    shown = time.monotonic()
    for done, item in enumerate(items):
        if time.monotonic() - shown > _COUNT_SECONDS:
            show_progress(f"  {done:,} of {len(items):,}")
            shown = time.monotonic()
        yield item


def number(value: float) -> str:
    if value >= 100 or value == int(value):
        return f"{value:,.0f}"
    return f"{value:.{1 if value >= 10 else 2 if value >= 0.1 else 3}f}"


def verdict(value: float, target: float | None) -> list[str]:
    """The cells for "Target" and "Holds"."""
    return ["", ""] if target is None else [f"{target:g}", "yes" if value <= target else "**no**"]


def table(headings: Sequence[str], rows: Iterable[Sequence[str | float]]) -> str:
    lines = [
        "| " + " | ".join(each if isinstance(each, str) else number(each) for each in row) + " |"
        for row in (headings, *rows)
    ]
    return "\n".join([lines[0], "|---" * len(headings) + "|", *lines[1:]])


def machine() -> str:
    """Call it first, while the load is not the benchmark's own."""
    processor = platform.machine()
    with suppress(OSError, IndexError):
        processor = Path("/proc/cpuinfo").read_text().split("model name")[1].splitlines()[0].strip("\t :")
    return (
        f"{platform.system()} on {processor}, with {os.cpu_count()} cores, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB and Python {platform.python_version()}. "
        f"The load average before the run was {os.getloadavg()[0]:.1f}."
    )
