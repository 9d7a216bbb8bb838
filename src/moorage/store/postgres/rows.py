"""Threads as rows of moorage_threads, and the query for a page of them."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from moorage.domain.agents import SOURCE
from moorage.domain.events import Record, TurnEnded, TurnStarted
from moorage.domain.state import Summary
from moorage.store.base import Query, searchable
from moorage.wire.codec import encode

SUMMARY_COLUMNS = (
    "summary",
    "cwd",
    "provider",
    "source",
    "searchable",
    "forked_from",
    "parent_id",
    "created_ms",
    "updated_ms",
    "has_turns",
    "is_named",
    "is_archived",
    "has_waiting",
)
SUMMARY_TYPES = (*["bytea"] * 5, "text", "text", "bigint", "bigint", *["boolean"] * 4)
_NEAR = 2000
_UNFIT = re.compile(r'[^"-}]')
_ESCAPE = re.compile(r"[!~]([0-9a-f]{2})")


def summary_values(summary: Summary) -> tuple[Any, ...]:
    texts = (summary.cwd, summary.provider, summary.source, searchable(summary.name, summary.preview))
    flags = (summary.has_turns, summary.name is not None, summary.is_archived, bool(summary.waiting))
    origins = (each and key(each) for each in (summary.forked_from, summary.parent_id))
    return (encode(summary), *map(_bytes, texts), *origins, summary.created_ms, summary.updated_ms, *flags)


def leaves_a_turn_open(records: Sequence[Record]) -> bool | None:
    """Tells whether a turn is running after these records, or gives None if they neither start nor end one."""
    kinds = (type(each.event) for each in reversed(records))
    return next((kind is TurnStarted for kind in kinds if kind is TurnStarted or kind is TurnEnded), None)


def key(thread_id: str) -> str:
    """Encodes any thread id as ASCII with no NUL, in the same order. A UUID stays as it is."""
    if not _UNFIT.search(thread_id):
        return thread_id
    raw = thread_id.encode(errors="surrogatepass").decode("latin-1")
    return _UNFIT.sub(lambda found: f"{'!' if found[0] <= '!' else '~'}{ord(found[0]):02x}", raw)


def id_of(stored: str) -> str:
    """Turns a stored key back into a thread's id."""
    if not _ESCAPE.search(stored):
        return stored
    return _ESCAPE.sub(lambda found: chr(int(found[1], 16)), stored).encode("latin-1").decode(errors="surrogatepass")


class Select:
    """The parts of a statement for a page of threads, and the values of its parameters."""

    def __init__(self, query: Query) -> None:
        self._query = query
        self.values: list[Any] = []
        self.column, self.direction = f"{query.order}_ms", "ASC" if query.ascending else "DESC"
        self.order = f"ORDER BY {self.column} {self.direction}, id {self.direction}"
        self.filters, self.limit = " AND ".join(self._conditions()), self.value(query.limit)

    def value(self, given: object) -> str:
        """Adds a parameter, and gives its name."""
        self.values.append(given)
        return f"${len(self.values)}"

    def place(self, archived: bool) -> str:
        """Gives the condition for the threads of one kind that lie beyond the cursor."""
        query, place = self._query, "is_archived" if archived else "NOT is_archived"
        if not query.after:
            return place
        beyond = f"{'>' if query.ascending else '<'}{'=' * query.is_inclusive}"
        cursor = f"{self.value(query.after[0])}, {self.value(key(query.after[1]))}"
        return f"{place} AND ({self.column}, id) {beyond} ({cursor})"

    def _conditions(self) -> Iterator[str]:
        query = self._query
        yield "has_turns" if query.empty_ids is None else f"(has_turns OR is_named OR {self._among(query.empty_ids)})"
        if query.cwds:
            places = [f"cwd = ANY({self.value([_bytes(each) for each in query.cwds])})"]
            for before, after in query.worktree_cwds:
                start, end = self.value(_bytes(before)), self.value(_bytes(f"{after}/"))
                rest = f"substr(cwd || '/'::bytea, {len(_bytes(before)) + 1})"
                places.append(
                    f"(position({start} IN cwd) = 1 AND substr({rest}, position('/'::bytea IN {rest})) = {end})"
                )
            yield f"({' OR '.join(places)})"
        for name, allowed in (("provider", query.providers), ("source", query.sources)):
            if allowed:
                yield f"{name} = ANY({self.value([_bytes(each) for each in allowed])})"
        if query.parent_ids:
            yield f"parent_id = ANY({self.value([key(each) for each in query.parent_ids])}::text[])"
        if query.without_children:
            yield f"source <> {self.value(_bytes(SOURCE))}"  # a store of an older format has this column too
        if query.below:
            yield f"position({self.value(_bytes(f'{query.below}/'))} IN cwd || '/'::bytea) = 1"
        if query.ids is not None:
            yield self._among(query.ids)
        if query.excluded_ids:
            yield f"NOT {self._among(query.excluded_ids)}"
        if query.search:
            yield f"position({self.value(_bytes(query.search.casefold()))} IN searchable) > 0"
        if wanted := query.id_or_name.casefold():
            part, name = f"{self.value(key(wanted))}::text", self.value(_bytes(searchable(wanted, "")))
            ends = f"left(id, length({part})), right(id, length({part}))"
            yield f"({part} IN ({ends}) OR position({name} IN searchable) = 1)"

    def _among(self, ids: Sequence[str]) -> str:
        """A subquery is hashed even in a generic plan, where ANY would search the array for every row."""
        return f"id IN (SELECT unnest({self.value([key(each) for each in ids])}::text[]))"


def select(query: Query, *, is_near: bool) -> tuple[str, list[Any]]:
    """Builds the statement for a page of threads, with its values.

    Near, it looks only at the next few threads of the index, and so may give too few. Else it reads the table. Postgres
    cannot tell how rare the matches are, and all of the index takes several times as long as the table.
    """
    it = Select(query)
    place = it.place(query.archived)
    if is_near:
        near = f"SELECT * FROM moorage_threads WHERE {place} {it.order} LIMIT {_NEAR}"
        return f"SELECT summary FROM ({near}) near WHERE {it.filters} {it.order} LIMIT {it.limit}", it.values
    by_no_index = f"ORDER BY {it.column} + 0 {it.direction}, id {it.direction} LIMIT {it.limit}"
    return f"SELECT summary FROM moorage_threads WHERE {place} AND {it.filters} {by_no_index}", it.values


def _bytes(text: str) -> bytes:
    return text.encode(errors="replace")
