"""`moorage threads`: listing, searching, showing, exporting, archiving and deleting threads."""

import asyncio
import json
import os
import shutil
import sys
import unicodedata
from argparse import Namespace
from collections.abc import AsyncIterator
from typing import NamedTuple

from moorage.cli.commands.threads.importing import import_threads
from moorage.cli.commands.threads.prune import prune
from moorage.cli.commands.threads.reading import write_thread
from moorage.cli.connect.history import listed_items
from moorage.cli.connect.threads import (
    age,
    error_text,
    find,
    from_home,
    listed,
    open_app_server,
    short_id,
    state,
    title,
)
from moorage.cli.ui.keyboard import choose, forget_keys, is_attended
from moorage.cli.ui.progress import ProgressLine
from moorage.cli.ui.terminal import one_line, remark, table
from moorage.client import AgentMessage, AppServer, ClientError, Thread, UserMessage
from moorage.domain.errors import InvalidInputError

_READ_AT_ONCE = 3
"""Each can have a page of 16 MiB on its way."""


class _Row(NamedTuple):
    thread: Thread
    is_archived: bool
    excerpt: str | None = None

    @property
    def state(self) -> str:
        return "archived" if self.is_archived else state(self.thread)


def run(options: Namespace) -> int:
    """Runs one action.

    Reading is apart from printing and asking, so a slow pager holds nothing open and Ctrl-C works.
    """
    if options.action in ("show", "export"):
        write_thread(options)
    elif options.action in ("archive", "unarchive", "delete"):
        return _put_away(options)
    elif options.action == "import":
        return import_threads(options)
    elif options.action == "prune":
        return prune(options)
    else:
        with ProgressLine("Listing threads") as progress:
            rows = asyncio.run(_rows(options, progress))
        _print_rows(rows, options)
    return 0


async def _rows(options: Namespace, progress: ProgressLine) -> list[_Row]:
    """Returns the threads to list, the latest first. If there are more than the limit, so are the rows."""
    is_search, cwd = options.action == "search", os.getcwd() if options.here else None
    words = [_folded(word) for word in options.words if word.strip()] if is_search else []
    if is_search and not words:
        raise InvalidInputError("There is nothing to search for. Give at least one word.")
    kinds = (True,) if options.archived else (False, True) if is_search else (False,)
    async with open_app_server(options) as server:
        rows = [
            _Row(each, is_archived)
            for is_archived in kinds
            async for each in listed(server, archived=is_archived, cwd=cwd)
        ]
        rows.sort(key=lambda row: -row.thread.updated_at)
        if not is_search:
            return rows
        found: list[_Row] = []
        for start in range(0, len(rows), _READ_AT_ONCE):
            progress.update("Searching threads", done=start, total=len(rows))
            batch = (_matched(server, row, words) for row in rows[start : start + _READ_AT_ONCE])
            found += filter(None, await asyncio.gather(*batch))
            if 0 < options.limit < len(found):
                break
        return found


async def _matched(server: AppServer, row: _Row, words: list[str]) -> _Row | None:
    """Returns the row with an excerpt if its thread has all the words, and otherwise None."""
    missing, best, most = set(words), "", 0
    try:
        async for text in _texts(server, row.thread):
            folded = _folded(text)
            found = [word for word in words if word in folded]
            missing.difference_update(found)
            if len(found) > most:
                best, most = text, len(found)
            if most == len(words):
                break
    except ClientError as error:
        remark(f"warning: Thread {short_id(row.thread.id)} was not searched: {error_text(error)}")
        return None
    if missing:
        return None
    folded = _folded(best)
    place = min(folded.find(word) for word in words if word in folded)
    pieces = best.split()  # folding may change lengths, but not the number of words
    start = max(0, folded.count(" ", 0, place) - 4)
    return row._replace(excerpt=("..." if start else "") + one_line(" ".join(pieces[start : start + 60]), 200))


async def _texts(server: AppServer, thread: Thread) -> AsyncIterator[str]:
    """Yields each message of the user's or the agent's, and then the thread's name."""
    async for _, item in listed_items(server, thread.id, onlyMessages=True):
        if isinstance(item, UserMessage | AgentMessage):
            yield item.text
    yield thread.name or ""


def _folded(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())


def _print_rows(found: list[_Row], options: Namespace) -> None:
    rows = found[: options.limit or None]
    if options.json:
        print(json.dumps([_as_json(row) for row in rows], indent=2))
    elif not rows:
        remark("No thread has those words." if options.action == "search" else "There are no such threads.")
    else:
        width = shutil.get_terminal_size().columns if sys.stdout.isatty() else 200
        cells = [("ID", "STATE", "UPDATED", "DIRECTORY", "TITLE"), *(_cells(row, width // 4) for row in rows)]
        heading, *lines = table([each if width >= 70 else (*each[:3], each[4]) for each in cells]).split("\n")
        print(heading)
        for row, line in zip(rows, lines, strict=True):
            print(line if len(line) <= width else line[: width - 3] + "...")
            if row.excerpt:
                print(" " * 10 + one_line(row.excerpt, max(width - 10, 20)))
    if len(rows) < len(found):
        remark(f"These are the latest {len(rows)}. -n 0 gives all.")


def _cells(row: _Row, widest_path: int) -> tuple[str, ...]:
    path = from_home(row.thread.cwd)
    path = path if len(path) <= widest_path else "..." + path[3 - widest_path :]
    return short_id(row.thread.id), row.state, age(row.thread.updated_at), path, title(row.thread)


def _as_json(row: _Row) -> dict[str, object]:
    names = ("id", "name", "preview", "cwd", "created_at", "updated_at")
    fields = {name: getattr(row.thread, name) for name in names} | {
        "model": row.thread.raw["model"],
        "state": row.state,
    }
    return fields | ({"excerpt": row.excerpt} if row.excerpt else {})


def _put_away(options: Namespace) -> int:
    """Archives, unarchives or deletes the named threads."""

    async def look_up() -> list[_Row]:
        async with open_app_server(options) as server:
            rows = [_Row(*await find(server, given)) for given in options.threads]
            return list({row.thread.id: row for row in rows}.values())

    async def carry_out(progress: ProgressLine) -> None:
        async with open_app_server(options) as server:
            for done, row in enumerate(rows):
                progress.update(done=done, total=len(rows))
                if options.action == "delete" or row.is_archived != (options.action == "archive"):
                    await server.request(f"thread/{options.action}", {"threadId": row.thread.id})
                print(f"{options.action.capitalize()}d {short_id(row.thread.id)}: {one_line(title(row.thread), 60)}")

    with ProgressLine("Finding the threads"):
        rows = asyncio.run(look_up())
    if options.action == "delete" and not options.yes:
        if not is_attended():
            raise InvalidInputError("There is no terminal to ask on, so nothing was deleted. Add --yes.")
        remark(table([(short_id(row.thread.id), row.state, one_line(title(row.thread), 60)) for row in rows]))
        forget_keys()
        if choose({"y": "delete for good", "n": "keep"}, lambda: False) != "y":
            return 1
    with ProgressLine(f"{options.action.capitalize().removesuffix('e')}ing threads") as progress:
        asyncio.run(carry_out(progress))
    return 0
