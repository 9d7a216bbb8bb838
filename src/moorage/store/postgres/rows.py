"""Threads as rows of moorage_threads, and the query for a page of them."""

from collections.abc import Sequence
from typing import Any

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
    "created_ms",
    "updated_ms",
    "has_turns",
    "is_named",
    "is_archived",
    "has_waiting",
)


def summary_values(summary: Summary) -> tuple[Any, ...]:
    texts = (summary.cwd, summary.provider, summary.source, searchable(summary.name, summary.preview))
    flags = (summary.has_turns, summary.name is not None, summary.is_archived, bool(summary.waiting))
    return (encode(summary), *map(_bytes, texts), summary.forked_from, summary.created_ms, summary.updated_ms, *flags)


def event_columns(records: Sequence[Record]) -> tuple[list[int], list[int], list[bytes]]:
    return [each.seq for each in records], [each.at_ms for each in records], [encode(each.event) for each in records]


def leaves_a_turn_open(records: Sequence[Record]) -> bool | None:
    """None if they neither start nor end one."""
    kinds = (type(each.event) for each in reversed(records))
    return next((kind is TurnStarted for kind in kinds if kind is TurnStarted or kind is TurnEnded), None)


def key(thread_id: str) -> str:
    """A client may ask for any text, which then names no thread."""
    return thread_id.encode("ascii", "replace").replace(b"\0", b"?").decode()


def select(query: Query) -> tuple[str, list[Any]]:
    values: list[Any] = []

    def value(given: object) -> str:
        values.append(given)
        return f"${len(values)}"

    def among(ids: Sequence[str]) -> str:
        return f"id = ANY({value([key(each) for each in ids])})"

    column, direction = f"{query.order}_ms", "ASC" if query.ascending else "DESC"
    conditions = [
        "is_archived" if query.archived else "NOT is_archived",
        "has_turns" if query.empty_ids is None else f"(has_turns OR is_named OR {among(query.empty_ids)})",
    ]
    for name, allowed in (("cwd", query.cwds), ("provider", query.providers), ("source", query.sources)):
        if allowed:
            conditions.append(f"{name} = ANY({value([_bytes(each) for each in allowed])})")
    if query.ids is not None:
        conditions.append(among(query.ids))
    if query.excluded_ids:
        conditions.append(f"NOT {among(query.excluded_ids)}")
    if query.search:
        conditions.append(f"position({value(_bytes(query.search.casefold()))} IN searchable) > 0")
    if query.after:
        beyond = f"{'>' if query.ascending else '<'}{'=' * query.is_inclusive}"
        conditions.append(f"({column}, id) {beyond} ({value(query.after[0])}, {value(key(query.after[1]))})")
    order = f"ORDER BY {column} {direction}, id {direction} LIMIT {value(query.limit)}"
    return f"SELECT summary FROM moorage_threads WHERE {' AND '.join(conditions)} {order}", values


def _bytes(text: str) -> bytes:
    return text.encode(errors="replace")
