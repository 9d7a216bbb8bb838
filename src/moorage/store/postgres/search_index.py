"""The search index in Postgres: GIN over each passage's grams, which needs no extension and no text encoding."""

from collections.abc import Sequence
from typing import Any

import msgspec

from moorage.domain.state import Summary
from moorage.store.base import Query
from moorage.store.postgres import rows
from moorage.store.postgres.database import Connection, Database
from moorage.store.postgres.rows import id_of, key
from moorage.store.search.index import MARKED_BYTES, Stretch, Update
from moorage.wire.codec import encode

_SECONDS = 60
_PLANNING = "BEGIN READ ONLY; SET LOCAL enable_seqscan = off; SET LOCAL jit = off"
"""Postgres cannot tell how rare a term is, and the searcher has already chosen how to find it."""
_BEHIND = "FROM moorage_threads WHERE indexed_seq < seq"
_EVENTS = f"""
    SELECT span.id, each.* FROM unnest($1::text[], $2::bigint[], $3::bigint[]) span (id, after, last), LATERAL (
        SELECT seq, body FROM moorage_events WHERE thread = span.id AND seq > span.after AND seq <= span.last
        AND EXISTS (SELECT FROM unnest($4::bytea[]) type WHERE position(type IN substr(body, 1, {MARKED_BYTES})) > 0)
        OFFSET 0
    ) each ORDER BY seq
"""
_UPDATE = """
    WITH free AS (
        SELECT given.* FROM unnest($1::text[], $2::bigint[], $3::bigint[], $4::bigint[]) given (id, after, last, kept),
        LATERAL (
            SELECT FROM moorage_threads WHERE id = given.id AND indexed_seq = given.after FOR NO KEY UPDATE SKIP LOCKED
        ) it
    ), marked AS (
        UPDATE moorage_threads it SET indexed_seq = last FROM free WHERE it.id = ANY($1) AND it.id = free.id
    ), removed AS (
        DELETE FROM moorage_passages USING free WHERE thread = ANY($1) AND thread = id AND (seq = 0 OR seq > kept)
    ), added AS (
        INSERT INTO moorage_passages SELECT thread, seq, folded, written, grams::smallint[]
        FROM unnest($5::text[], $6::bigint[], $7::bytea[], $8::bytea[], $9::text[])
            it (thread, seq, folded, written, grams)
        WHERE thread IN (SELECT id FROM free)
    )
    SELECT id FROM free
"""
"""It skips a row that is being appended to, since two statements that lock many rows could each wait for the other."""
_BEST = """
    SELECT id, folded, written FROM unnest($1::text[]) id, LATERAL (
        SELECT folded, written FROM moorage_passages WHERE thread = id
        ORDER BY (SELECT count(*) FROM unnest($2::bytea[]) term WHERE position(term IN folded) > 0) DESC, seq = 0, seq
        LIMIT 1
    ) best
"""
_decode_summary = msgspec.json.Decoder(Summary).decode


class PostgresIndex:
    """The Index of a cluster's store, which any node may bring up to date."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def count_behind(self) -> int:
        return int((await self._read(f"SELECT count(*) {_BEHIND}"))[0][0])

    async def behind(self, after_id: str, limit: int) -> list[Stretch]:
        statement = f"SELECT summary, indexed_seq, seq {_BEHIND} AND id > $1 ORDER BY id LIMIT $2"
        return [Stretch(_decode_summary(it), *rest) for it, *rest in await self._read(statement, key(after_id), limit)]

    async def events(self, stretches: Sequence[Stretch], types: Sequence[str]) -> list[tuple[str, int, bytes]]:
        spans = [(key(each.summary.id), each.after, each.last) for each in stretches]
        found = await self._read(_EVENTS, *zip(*spans, strict=True), [each.encode() for each in types])
        return [(id_of(thread), seq, body) for thread, seq, body in found]

    async def update(self, updates: Sequence[Update]) -> set[str]:
        marks = [(key(summary.id), after, last, kept) for (summary, after, last), _, kept in updates]
        added = [
            (key(update.stretch.summary.id), *each[:3], f"{{{encode(each.grams).decode()[1:-1]}}}")
            for update in updates
            for each in update.passages
        ]
        values = (*zip(*marks, strict=True), *zip(*added, strict=True))
        done = await self._database.run(lambda connection: connection.fetch(_UPDATE, *values), _SECONDS)
        return {each.stretch.summary.id for each in updates} - {id_of(row[0]) for row in done}

    async def count(self, grams: Sequence[int], most: int) -> int:
        statement = "SELECT count(*) FROM (SELECT FROM moorage_passages WHERE grams @> $1 LIMIT $2) it"
        return int((await self._read(statement, grams, most))[0][0])

    async def walk(self, query: Query, kinds: Sequence[bool], terms: Sequence[bytes], reach: int) -> list[Summary]:
        select = rows.Select(query)
        end = f"{select.order} LIMIT {select.value(reach)}"
        each_kind = (f"(SELECT * FROM moorage_threads WHERE {select.place(each)} {end})" for each in kinds)
        return await self._page(select, terms, f"SELECT * FROM ({' UNION ALL '.join(each_kind)}) every {end}")

    async def look_up(
        self, query: Query, kinds: Sequence[bool], terms: Sequence[bytes], grams: Sequence[Sequence[int]]
    ) -> list[Summary]:
        select = rows.Select(query)
        having = (f"SELECT DISTINCT thread FROM moorage_passages WHERE grams @> {select.value(it)}" for it in grams)
        threads = (
            f"SELECT * FROM moorage_threads WHERE id = ANY(ARRAY({' INTERSECT '.join(having)})) OFFSET 0"  # by key
        )
        places = " OR ".join(select.place(each) for each in kinds)
        return await self._page(select, terms, f"SELECT * FROM ({threads}) few WHERE {places} {select.order} OFFSET 0")

    async def best_passages(self, thread_ids: Sequence[str], terms: Sequence[bytes]) -> dict[str, tuple[bytes, bytes]]:
        return {id_of(row[0]): row[1:] for row in await self._read(_BEST, [*map(key, thread_ids)], terms)}

    async def _page(self, select: rows.Select, terms: Sequence[bytes], threads: str) -> list[Summary]:
        """Reads `threads` in order until the page is full. OFFSET 0 keeps Postgres from reading them all first."""
        has_term = "EXISTS (SELECT FROM moorage_passages WHERE thread = it.id AND position({} IN folded) > 0 OFFSET 0)"
        conditions = " AND ".join([select.filters, *(has_term.format(select.value(each)) for each in terms)])
        statement = f"SELECT summary FROM ({threads}) it WHERE {conditions} {select.order} LIMIT {select.limit}"
        return [_decode_summary(row[0]) for row in await self._read(statement, *select.values)]

    async def _read(self, statement: str, *values: object) -> list[Any]:
        async def job(connection: Connection) -> list[Any]:
            # In one transaction with the statement, and with a deadline in case this node freezes in it.
            await connection.execute(f"{_PLANNING}; SET LOCAL idle_in_transaction_session_timeout = '10s'")
            found = await connection.fetch(statement, *values)
            await connection.execute("COMMIT")
            return list(found)

        return await self._database.run(job, _SECONDS)
