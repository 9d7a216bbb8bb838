"""The threads that a picker offers, and their order."""

import os
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from moorage.cli.connect.threads import from_home, title
from moorage.client import AppServer

NEEDING = ("waiting", "failed", "unread")
"""The states in which a thread needs its person, the most pressing first."""
_ORDER = (*NEEDING, "working", "idle")
_MOST = 200


class Row(NamedTuple):
    """A thread as a picker shows it."""

    id: str
    attention: str
    title: str
    cwd: str
    updated_at: int = 0

    def has(self, words: str) -> bool:
        """Says whether each word is in what the row shows, or in its id."""
        text = f"{self.attention} {self.title} {from_home(self.cwd)} {self.id}".casefold()
        return all(word in text for word in words.casefold().split())


def marked_row(marked: Mapping[str, Any]) -> Row:
    """Reads a thread as `moorage/attention` gives it."""
    return Row(marked["threadId"], marked["attention"], marked["title"] or "(empty)", marked["cwd"] or "")


def by_need(rows: Iterable[Row]) -> list[Row]:
    return sorted(rows, key=lambda row: (_ORDER.index(row.attention), -row.updated_at))


async def find_rows(server: AppServer, cwd: str | None, words: str = "") -> list[Row]:
    """Returns the latest threads of a directory, or of all, in whose conversation the words are.

    With no words, it adds every older one that is not idle.
    """
    page = await server.list_threads(cwd=cwd, search_term=words or None, sort_key="updated_at", limit=_MOST)
    marked = {each["threadId"]: marked_row(each) for each in (await server.request("moorage/attention"))["threads"]}
    rows = []
    for thread in page.threads:
        attention = marked.pop(thread.id).attention if thread.id in marked else "idle"
        rows.append(Row(thread.id, attention, title(thread), thread.cwd, thread.updated_at))
    if not words:
        rows += [row for row in marked.values() if cwd is None or row.cwd in (cwd, os.path.realpath(cwd))]
    return rows
