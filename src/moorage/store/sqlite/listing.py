"""Finding a page of threads in SQLite."""

import sqlite3
from collections.abc import Sequence
from typing import Any

from moorage.store.base import FIELDS, Query, searchable
from moorage.wire.codec import encode

_NEAR = 2000


def near_page(database: sqlite3.Connection, query: Query) -> list[Any] | None:
    """Finds a page through the index, while matches are near. It gives None if they are too rare for that."""
    if query.ids is not None or query.parent_ids:
        return far_page(database, query)  # which finds these by their key
    (place, values), column = place_of(query), f"{query.order}_ms"
    far = f"SELECT {column} FROM threads WHERE {place} {order_of(query)} LIMIT 1 OFFSET {_NEAR}"
    if (horizon := database.execute(far, values).fetchone()) is None:
        return _select(database, query, place, values)
    near = _select(database, query, f"{place} AND {column} {'<=' if query.ascending else '>='} ?", [*values, *horizon])
    return near if len(near) == query.limit else None


def far_page(database: sqlite3.Connection, query: Query) -> list[Any]:
    """Finds a page by reading the table through, which is five times as quick as going through all of the index."""
    place, values = place_of(query)
    return _select(database, query, f"+{place}", values)  # the plus keeps SQLite from using the index


def _select(database: sqlite3.Connection, query: Query, place: str, values: list[Any]) -> list[Any]:
    filters, filter_values = filters_of(query)
    statement = f"SELECT {', '.join(FIELDS)} FROM threads WHERE {place} AND {filters} {order_of(query)} LIMIT ?"
    return database.execute(statement, [*values, *filter_values, query.limit]).fetchall()


def place_of(query: Query) -> tuple[str, list[Any]]:
    beyond = f"{'>' if query.ascending else '<'}{'=' * query.is_inclusive}"
    cursor = f" AND ({query.order}_ms, id) {beyond} (?, ?)" if query.after else ""
    return f"is_archived = ?{cursor}", [query.archived, *(query.after or ())]


def order_of(query: Query) -> str:
    direction = "ASC" if query.ascending else "DESC"
    return f"ORDER BY {query.order}_ms {direction}, id {direction}"


def filters_of(query: Query) -> tuple[str, list[str]]:
    values: list[str] = []

    def among(column: str, texts: Sequence[str]) -> str:
        if any("\0" in each for each in texts):  # at which SQLite's JSON would cut it short
            column, texts = f"hex({column})", [each.encode().hex().upper() for each in texts]
        values.append(encode(texts).decode())
        return f"{column} IN (SELECT value FROM json_each(?))"

    clauses = [f"NOT {among('id', query.excluded_ids)}"] if query.excluded_ids else []
    if query.cwds:
        places, rest = [among("cwd", query.cwds)], "substr(cwd || '/', length(?) + 1)"
        for before, after in query.worktree_cwds:
            places.append(f"(instr(cwd, ?) = 1 AND substr({rest}, instr({rest}, '/')) = ?)")
            values += [before, before, before, f"{after}/"]
        clauses.append(f"({' OR '.join(places)})")
    for name, allowed in (("provider", query.providers), ("source", query.sources), ("parent_id", query.parent_ids)):
        if allowed:
            clauses.append(among(name, allowed))
    if query.without_children:
        clauses.append("parent_id IS NULL")
    if query.below:
        clauses.append("instr(cwd || '/', ?) = 1")
        values.append(f"{query.below}/")
    if query.ids is not None:
        clauses.append(among("id", query.ids))
    if query.empty_ids is None:
        clauses.append("has_turns")
    else:
        clauses.append(f"(has_turns OR name IS NOT NULL OR {among('id', query.empty_ids)})")
    if query.search:
        clauses.append("instr(searchable, ?)")
        values.append(query.search.casefold())
    if wanted := query.id_or_name.casefold():
        end = f"substr(CAST(id AS BLOB), -{len(wanted.encode())})"  # as text, it would stop at a NUL
        clauses.append(f"(instr(id, ?) = 1 OR {end} = CAST(? AS BLOB) OR instr(searchable, ?) = 1)")
        values += [wanted, wanted, searchable(wanted, "")]
    return " AND ".join(clauses), values
