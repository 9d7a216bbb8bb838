"""Finding the matches of globs before each command, at the cost of one `stat` for each directory that is unchanged."""

import os
import re
import time
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from moorage.files.globs import pattern_of
from moorage.runtime.clock import clock
from moorage.sandbox.paths import folded

SETTLED_NS = 2_000_000_000
"""Some file systems count time in steps this long, so a younger directory can change again and look the same."""

_KERNELS = ("/dev", "/proc", "/sys")
_BRACES = re.compile(r"\{([^{}]*,[^{}]*)\}")


class _Listing(NamedTuple):
    stamp: tuple[int, int, int] | None
    directories: tuple[str, ...]
    matches: tuple[str, ...]


class Globs:
    """Some globs below one real directory, and what the last search for them saw."""

    def __init__(self, top: str, globs: tuple[str, ...], ignores_case: bool) -> None:
        self._top, self._spell = top, folded if ignores_case else str
        self._prefix = self._spell(os.path.join(top, ""))
        globs = tuple(self._spell(each).removesuffix("/**") for glob in globs for each in _alternatives(glob))
        self._path = re.compile(f"(?:{'|'.join(map(pattern_of, globs))})(?:/.*)?", re.S)
        self._name = re.compile("|".join(pattern_of(glob.rpartition("/")[2]) for glob in globs), re.S)
        self._depth = max(float("inf") if "**" in glob else glob.count("/") + 1 for glob in globs)
        self._listings: dict[str, _Listing] = {}

    def cover(self, real_path: str) -> bool:
        """Whether a path is a match or lies in one. It need not exist."""
        path = self._spell(real_path)
        return path.startswith(self._prefix) and bool(self._path.fullmatch(path[len(self._prefix) :]))

    def find(self, depth: int | None, deadline: float) -> Iterator[str]:
        """Yields each match, and each directory that could hide one. It blocks, and raises TimeoutError."""
        seen: dict[str, _Listing] = {}
        waiting, deepest = [(self._top, 1)], min(self._depth, depth or self._depth)
        while waiting:
            directory, level = waiting.pop()
            if clock.now() > deadline:
                self._listings = self._listings | seen  # the next search gets further
                raise TimeoutError
            try:
                listing = seen[directory] = self._list(directory)
            except (FileNotFoundError, NotADirectoryError):
                continue
            except OSError:  # one command could close a directory, for the next to open again
                yield directory
                continue
            yield from listing.matches
            if level < deepest and listing.directories:
                waiting += [(each, level + 1) for each in listing.directories]
        self._listings = seen

    def _list(self, directory: str) -> _Listing:
        status = os.lstat(directory)
        stamp = (status.st_dev, status.st_ino, status.st_ctime_ns)
        if (known := self._listings.get(directory)) and known.stamp == stamp:
            return known
        is_settled = status.st_ctime_ns < time.time_ns() - SETTLED_NS
        directories, matches = [], []
        # The dot needs the right to enter the directory, and not only that to list it.
        with os.scandir(os.path.join(directory, ".")) as found:
            for entry in found:
                if self._name.fullmatch(self._spell(entry.name)) and self.cover(os.path.join(directory, entry.name)):
                    matches.append(os.path.join(directory, entry.name))
                elif entry.is_dir(follow_symlinks=False):
                    directories.append(os.path.join(directory, entry.name))
        below = tuple(each for each in directories if each not in _KERNELS)
        return _Listing(stamp if is_settled else None, below, tuple(matches))


@lru_cache(maxsize=32)
def shared_globs(top: str, globs: tuple[str, ...], ignores_case: bool) -> Globs:
    """The one object for these globs, so that every thread in a checkout gains from the last search of it."""
    return Globs(top, globs, ignores_case)


def _alternatives(glob: str) -> list[str]:
    if not (found := _BRACES.search(glob)):
        return [glob]
    before, after = glob[: found.start()], glob[found.end() :]
    return [each for choice in found[1].split(",") for each in _alternatives(before + choice + after)]
