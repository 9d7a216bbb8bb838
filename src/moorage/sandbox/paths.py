"""Rules over paths, of which the deepest decides. The Landlock launcher imports this, so it imports next to nothing."""

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

HIDDEN, READ, WRITE = 0, 1, 2

_MOST_LINKS = 40
_DATA_VOLUME = "/system/volumes/data/"
"""On a Mac, most directories have a second path below this one, with no link on the way."""
_UNSEEN = dict.fromkeys([*range(0x200C, 0x2010), *range(0x202A, 0x202F), *range(0x206A, 0x2070), 0xFEFF])
"""HFS+ ignores these characters in a name."""


def within(path: str, directory: str) -> bool:
    return path == directory or path.startswith(directory.rstrip("/") + "/")


def parents(path: str) -> list[str]:
    """The directories above a path, the nearest first."""
    found = []
    while (parent := os.path.dirname(path)) != path:
        found.append(path := parent)
    return found


def access_to(path: str, rules: dict[str, int]) -> int:
    while path and path not in rules:
        path = path.rpartition("/")[0]
    return rules.get(path or "/", HIDDEN)


def folded(path: str) -> str:
    """One spelling for all that are the same path on a volume which ignores case and Unicode form, as a Mac's does."""
    if not path.isascii():
        from unicodedata import normalize  # the launcher never needs it

        path = normalize("NFC", normalize("NFD", path.translate(_UNSEEN)).casefold())
    path = path.lower()
    return path[len(_DATA_VOLUME) - 1 :] if path.startswith(_DATA_VOLUME) else path


def folded_rules(rules: dict[str, int]) -> dict[str, int]:
    """The rules by folded path. Of two for one such path, the stricter holds."""
    return {folded(path): rules[path] for path in sorted(rules, key=rules.__getitem__, reverse=True)}


def expand_home(path: str, env: "Mapping[str, str]") -> str:
    is_below = path == "~" or path.startswith("~/")
    return (env.get("HOME") or os.path.expanduser("~")) + path[1:] if is_below else path


def links_to(path: str) -> list[str]:
    """Where each symbolic link lies that is followed on the way to the absolute `path`."""
    links: list[str] = []
    here, ahead = "/", path.split("/")
    while ahead and len(links) < _MOST_LINKS:
        step = os.path.normpath(os.path.join(here, ahead.pop(0)))
        try:
            target = os.readlink(step)
        except OSError:
            here = step
            continue
        links.append(step)
        ahead = target.split("/") + ahead
        if target.startswith("/"):
            here = "/"
    return links
