"""Rules over paths, of which the deepest decides. The Landlock launcher imports this, so it imports next to nothing."""

import os

HIDDEN, READ, WRITE = 0, 1, 2

_MOST_LINKS = 40


def within(path: str, directory: str) -> bool:
    return path == directory or path.startswith(directory.rstrip("/") + "/")


def parents(path: str) -> list[str]:
    """The directories above a path, the nearest first."""
    found = []
    while (parent := os.path.dirname(path)) != path:
        found.append(path := parent)
    return found


def access_to(path: str, rules: dict[str, int]) -> int:
    return next((rules[each] for each in (path, *parents(path)) if each in rules), HIDDEN)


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
