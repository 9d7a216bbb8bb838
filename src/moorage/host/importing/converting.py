"""A worker's part of an import: it reads conversations, and writes their records for the daemon to take in pages."""

import gc
import os
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from moorage.domain import events as e
from moorage.domain import items as i
from moorage.domain.commands import LONGEST_NAME
from moorage.domain.imports import imported_id
from moorage.host.importing import claude, codex
from moorage.host.importing.conversation import Conversation, Turn
from moorage.host.importing.rows import Rows
from moorage.host.importing.sources import Source
from moorage.wire.codec import encode

_READERS = {"codex": codex.read, "claude-code": claude.read}


class Converted(NamedTuple):
    """A conversation whose records are in a file, one on each line."""

    path: str
    turns: list[tuple[str, int, e.Outcome]]
    """The id of each turn, which follows from its content, the number of its items, and its outcome."""
    offsets: list[int]
    """Where each turn begins in the file, and then where the file ends."""
    cwd: str
    client: str
    name: str | None
    title: str
    created_ms: int
    is_sub_agents: bool
    warnings: list[str]


def convert_all(sources: list[Source], folder: str) -> list[Converted | str]:
    """Gives each conversation, or why it could not be read."""
    gc.enable()  # a worker begins without, and this one reads many files
    results: list[Converted | str] = []
    for source in sources:
        try:
            results.append(_convert(source, os.path.join(folder, source.id)))
        except OSError as error:
            results.append(f"{error.filename or source.path}: {error.strerror}.")
        except ValueError as error:
            results.append(str(error))
    return results


def _convert(source: Source, path: str) -> Converted:
    rows, changed_ms = Rows(), source.changed_ns // 1_000_000
    read = Conversation(source.id, changed_ms)
    _READERS[source.agent](source, rows, read)
    kept = [each for each in read.turns if each.items]
    if rows.damaged and not kept:
        raise ValueError("It is damaged, and no message in it can be read.")
    if rows.damaged:
        read.warnings.append(f"Lines that are damaged or half written were left out: {rows.damaged:,}.")
    turns, offsets = [], [0]
    with open(path, "wb") as file:
        for turn in kept:
            turn_id = imported_id(encode((turn.items, turn.outcome)))
            file.writelines(encode(each) + b"\n" for each in _records(turn_id, turn))
            turns.append((turn_id, len(turn.items), turn.outcome))
            offsets.append(file.tell())
    name = " ".join((source.name or read.name or "")[:LONGEST_NAME].split()) or None
    prompts = (each.text for turn in kept for each in turn.items.values() if isinstance(each, i.UserMessage))
    title = name or next(prompts, "")[:200]
    cwd = read.cwd if os.path.isabs(read.cwd) and "\0" not in read.cwd else ""
    created_ms = read.created_ms or (kept[0].started_ms if kept else changed_ms)
    return Converted(path, turns, offsets, cwd, read.client, name, title, created_ms, read.is_sub_agents, read.warnings)


def _records(turn_id: str, turn: Turn) -> Iterator[e.Record]:
    yield e.Record(0, turn.started_ms, e.TurnStarted(turn_id))
    for item in turn.items.values():
        is_open = isinstance(item, i.Call) and item.status == "running"
        yield e.Record(0, turn.times[item.id], e.ItemStarted(turn_id, _as_begun(item)))
        yield e.Record(0, turn.times[item.id], e.ItemCompleted(turn_id, _closed(item) if is_open else item))
    yield e.Record(0, turn.ended_ms, e.TurnEnded(turn_id, turn.outcome, turn.error))


def _closed(item: i.Item) -> i.Item:
    return i.cut_short(item, item.printed if isinstance(item, i.CommandRun) else "")


def _as_begun(item: i.Item) -> i.Item:
    if isinstance(item, i.Call):
        item = replace(item, status="running", output="", images=())
    match item:
        case i.AgentMessage():
            return replace(item, text="")
        case i.Reasoning():
            return replace(item, summary=())
        case i.Compaction():
            return i.Compaction(item.id)
        case i.CommandRun():
            return replace(item, printed="", exit_code=None)
        case i.McpCall():
            return replace(item, result=i.NO_RESULT, error=None)
        case i.ClientCall():
            return replace(item, content=())
    return item
