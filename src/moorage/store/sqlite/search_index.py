"""The search index in SQLite. FTS5 keeps the passages of each gram, as numbers, so it holds nothing to read."""

import sqlite3
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from moorage.domain.state import Summary
from moorage.store.base import FIELDS, Query, summary_in
from moorage.store.search import words
from moorage.store.search.index import MARKED_BYTES, Stretch, Update
from moorage.store.sqlite.listing import filters_of, order_of, place_of
from moorage.store.sqlite.worker import Worker, damaged
from moorage.wire.codec import encode

_FIELDS = ", ".join(FIELDS)
_BEHIND = "FROM threads INDEXED BY threads_to_index WHERE indexed_seq < seq"
_HAS_TERM = "EXISTS (SELECT 1 FROM passages WHERE thread = it.id AND instr(folded, ?))"
_WITH_GRAMS = "SELECT thread FROM grams(?) CROSS JOIN passages ON id = grams.rowid"
_EVENTS = """
    SELECT thread, seq, CAST(body AS BLOB) FROM json_each(?) CROSS JOIN events
    ON thread = json_extract(value, '$[0]') AND seq > json_extract(value, '$[1]') AND seq <= json_extract(value, '$[2]')
    WHERE {} ORDER BY key, seq
"""


class SqliteIndex:
    """The Index of a threads.db."""

    def __init__(self, path: Path, writer: Worker, scanner: Worker) -> None:
        self._path, self._writer, self._scanner = path, writer, scanner

    async def count_behind(self) -> int:
        return int((await self._all(f"SELECT count() {_BEHIND}"))[0][0])

    async def behind(self, after_id: str, limit: int) -> list[Stretch]:
        statement = f"SELECT indexed_seq, seq, {_FIELDS} {_BEHIND} AND id > ? ORDER BY id LIMIT ?"
        return [Stretch(self._summary(row[2:]), *row[:2]) for row in await self._all(statement, after_id, limit)]

    async def events(self, stretches: Sequence[Stretch], types: Sequence[str]) -> list[tuple[str, int, bytes]]:
        spans = encode([(each.summary.id, each.after, each.last) for each in stretches]).decode()
        has_type = " OR ".join([f"instr(substr(body, 1, {MARKED_BYTES}), ?)"] * len(types))
        return await self._all(_EVENTS.format(has_type), spans, *types)

    async def update(self, updates: Sequence[Update]) -> set[str]:
        return await self._writer.run_step(partial(_update, updates))

    async def count(self, grams: Sequence[int], most: int) -> int:
        return int((await self._all("SELECT count() FROM (SELECT 1 FROM grams(?) LIMIT ?)", _text(grams), most))[0][0])

    async def walk(self, query: Query, kinds: Sequence[bool], terms: Sequence[bytes], reach: int) -> list[Summary]:
        places = [place_of(replace(query, archived=each)) for each in kinds]
        threads = " UNION ALL ".join(f"SELECT {_FIELDS} FROM threads WHERE {place}" for place, _ in places)
        return await self._page(query, terms, threads, [each for _, values in places for each in values], reach)

    async def look_up(
        self, query: Query, kinds: Sequence[bool], terms: Sequence[bytes], grams: Sequence[Sequence[int]]
    ) -> list[Summary]:
        places = [place_of(replace(query, archived=each)) for each in kinds]
        threads = (
            f"SELECT {_FIELDS} FROM ({' INTERSECT '.join([_WITH_GRAMS] * len(grams))} GROUP BY thread) "
            f"CROSS JOIN threads ON id = thread WHERE {' OR '.join(f'+{place}' for place, _ in places)}"
        )
        values = [*map(_text, grams), *(each for _, values in places for each in values)]
        return await self._page(query, terms, threads, values, -1)

    async def best_passages(self, thread_ids: Sequence[str], terms: Sequence[bytes]) -> dict[str, tuple[bytes, bytes]]:
        score = " + ".join(["(seq > 0)", *["2 * (instr(folded, ?) > 0)"] * len(terms)])
        best = f"SELECT id FROM passages WHERE thread = value ORDER BY {score} DESC, seq LIMIT 1"
        statement = f"SELECT thread, folded, written FROM json_each(?) CROSS JOIN passages ON passages.id = ({best})"
        return {row[0]: row[1:] for row in await self._all(statement, encode(thread_ids).decode(), *terms)}

    async def _page(
        self, query: Query, terms: Sequence[bytes], threads: str, values: list[Any], reach: int
    ) -> list[Summary]:
        """Reads `threads` in order until the page is full. The inner limit keeps SQLite from reading them all first."""
        filters, filter_values = filters_of(query)
        conditions = " AND ".join([filters, *[_HAS_TERM] * len(terms)])
        statement = f"SELECT * FROM ({threads} {order_of(query)} LIMIT ?) it WHERE {conditions} LIMIT ?"
        return [*map(self._summary, await self._all(statement, *values, reach, *filter_values, *terms, query.limit))]

    async def _all(self, statement: str, *values: object) -> list[Any]:
        return await self._scanner.run(lambda database: database.execute(statement, values).fetchall())

    def _summary(self, row: Sequence[object]) -> Summary:
        try:
            return summary_in(row)
        except ValueError as error:
            raise damaged(self._path, error) from None


def remove(database: sqlite3.Connection, condition: str, *values: object) -> None:
    """Deletes passages. FTS5 has no copy of their grams, and must be told them again."""
    for key, folded in database.execute(f"SELECT id, folded FROM passages WHERE {condition}", values).fetchall():
        numbers = _text(words.grams(folded.decode(errors="replace")))
        database.execute("INSERT INTO grams (grams, rowid, numbers) VALUES ('delete', ?, ?)", (key, numbers))
        database.execute("DELETE FROM passages WHERE id = ?", (key,))


def merge_some(database: sqlite3.Connection) -> bool:
    """Merges a part of the index, which drops the grams of deleted passages. Returns whether there may be more."""
    before = database.total_changes
    database.execute("INSERT INTO grams (grams, rank) VALUES ('merge', -200)")
    return database.total_changes - before > 1


def _update(updates: Sequence[Update], database: sqlite3.Connection) -> set[str]:
    database.execute("PRAGMA secure_delete = ON")  # deleting the thread could not reach the passages that go here
    mark = "UPDATE threads SET indexed_seq = ? WHERE id = ? AND indexed_seq = ?"
    refused, added = set(), []
    for (summary, after, last), passages, kept in updates:
        if database.execute(mark, (last, summary.id, after)).rowcount:
            remove(database, "thread = ? AND (seq = 0 OR seq > ?)", summary.id, kept)
            added += [(summary.id, each) for each in passages]
        else:
            refused.add(summary.id)
    # FTS5 writes a segment whenever the number of a row falls, so the new ones go in together.
    first = database.execute("SELECT coalesce(max(id), 0) + 1 FROM passages").fetchone()[0]
    rows = [(key, thread_id, *each[:3]) for key, (thread_id, each) in enumerate(added, first)]
    database.executemany("INSERT INTO passages VALUES (?, ?, ?, ?, ?)", rows)
    numbers = [(key, _text(each.grams)) for key, (_, each) in enumerate(added, first)]
    database.executemany("INSERT INTO grams (rowid, numbers) VALUES (?, ?)", numbers)
    return refused


def _text(grams: Iterable[int]) -> str:
    return " ".join(map(str, grams))
