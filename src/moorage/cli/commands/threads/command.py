"""`moorage threads`: listing, searching, showing, exporting, archiving and deleting threads."""

import asyncio
import json
import os
import shutil
import sys
from argparse import Namespace
from typing import NamedTuple

from moorage.cli.commands.threads.importing import import_threads
from moorage.cli.commands.threads.prune import prune
from moorage.cli.commands.threads.reading import write_thread
from moorage.cli.commands.threads.search import search
from moorage.cli.connect.threads import (
    age,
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
from moorage.client import Thread
from moorage.domain.errors import InvalidInputError

_COUNTED = {"working": "working", "waiting": "waiting for you", "unread": "unread", "failed": "failed"}


class _Row(NamedTuple):
    thread: Thread
    is_archived: bool
    excerpt: str | None = None

    @property
    def state(self) -> str:
        """What the thread is doing in the daemon, as `--json` has it."""
        return "archived" if self.is_archived else state(self.thread)

    @property
    def attention(self) -> str:
        return str(self.thread.raw.get("attention", "idle"))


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
            rows, counts = asyncio.run(_rows(options, progress))
        _print_rows(rows, options)
        if any(counts.values()) and not options.json:
            remark(", ".join(f"{counts[key]} {words}" for key, words in _COUNTED.items() if counts[key]))
    return 0


async def _rows(options: Namespace, progress: ProgressLine) -> tuple[list[_Row], dict[str, int]]:
    """Returns the latest threads, and for a list the counts. If there are more than the limit, so are the rows."""
    async with open_app_server(options) as server:
        if options.action == "search":
            found = await search(server, options, progress)
            rows = [_Row(it, it.raw.get("isArchived", False), one_line(it.raw.get("excerpt", ""), 210)) for it in found]
            return rows, {}
        needing, cwd, rows = await server.request("moorage/attention", {}), os.getcwd() if options.here else None, []
        waiting = [each["threadId"] for each in needing["threads"] if each["attention"] == "waiting"]
        if waiting and not options.archived:  # a question must not be lost in the archive
            page = await server.list_threads(cwd=cwd, archived=True, extra={"includedThreadIds": waiting})
            rows = [_Row(each, True) for each in page.threads]
        async for each in listed(server, archived=options.archived, cwd=cwd):
            rows.append(_Row(each, options.archived))
            if 0 < options.limit < len(rows):
                break
        return rows, needing["counts"]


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
    shown = "archived" if row.is_archived and row.attention == "idle" else row.attention
    return short_id(row.thread.id), shown, age(row.thread.updated_at), path, title(row.thread)


def _as_json(row: _Row) -> dict[str, object]:
    names = ("id", "name", "preview", "cwd", "created_at", "updated_at")
    fields = {name: getattr(row.thread, name) for name in names} | {
        "model": row.thread.raw["model"],
        "state": row.state,
        "attention": row.attention,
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
