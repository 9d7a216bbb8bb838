"""Finding a page of threads in SQLite."""

import sqlite3
from typing import Any

from moorage.store.base import FIELDS, Query
from moorage.wire.codec import encode

_NEAR = 2000


def page(database: sqlite3.Connection, query: Query) -> list[Any]:
    """The index serves while matches are near. For rare ones, reading the table through is five times as quick."""
    column, direction = f"{query.order}_ms", "ASC" if query.ascending else "DESC"
    beyond, order = ">" if query.ascending else "<", f"ORDER BY {column} {direction}, id {direction}"
    place, values = "is_archived = ?", [query.archived]
    if query.after:
        place += f" AND ({column}, id) {beyond}{'=' * query.is_inclusive} (?, ?)"
        values += query.after  # type: ignore[arg-type]
    filters, filter_values = _filters(query)

    def select(where: str, *more: object) -> list[Any]:
        statement = f"SELECT {', '.join(FIELDS)} FROM threads WHERE {where} AND {filters} {order} LIMIT ?"
        return database.execute(statement, [*values, *more, *filter_values, query.limit]).fetchall()

    if query.ids is None:
        far = f"SELECT {column} FROM threads WHERE {place} {order} LIMIT 1 OFFSET {_NEAR}"
        if (horizon := database.execute(far, values).fetchone()) is None:
            return select(place)
        if len(near := select(f"{place} AND ? {beyond}= {column}", *horizon)) == query.limit:
            return near
    return select(f"+{place}")  # the plus keeps SQLite from using the index


def _filters(query: Query) -> tuple[str, list[str]]:
    among = "IN (SELECT value FROM json_each(?))"
    conditions: list[tuple[str, object]] = [(f"id NOT {among}", query.excluded_ids)] if query.excluded_ids else []
    for name, allowed in (("cwd", query.cwds), ("provider", query.providers), ("source", query.sources)):
        if allowed:
            conditions.append((f"{name} {among}", allowed))
    if query.ids is not None:
        conditions.append((f"id {among}", query.ids))
    if query.empty_ids is not None:
        conditions.append((f"(has_turns OR name IS NOT NULL OR id {among})", query.empty_ids))
    clauses = [clause for clause, _ in conditions] + ["has_turns"] * (query.empty_ids is None)
    values = [encode(value).decode() for _, value in conditions]
    if query.search:
        clauses.append("instr(searchable, ?)")
        values.append(query.search.casefold())
    return " AND ".join(clauses), values
