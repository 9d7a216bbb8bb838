"""A look at a cluster from outside. It joins nothing and creates nothing."""

from collections.abc import Sequence
from contextlib import closing
from datetime import datetime
from typing import Literal, NamedTuple

import msgspec

from moorage.domain.state import Summary
from moorage.store.base import Query
from moorage.store.postgres import rows, schema
from moorage.store.postgres.database import Connection, Database

_SECONDS = 20
_NODES = """
    SELECT name, CASE WHEN expires_at <= now() THEN 'lost' WHEN is_draining THEN 'draining' ELSE 'up' END,
           version, address, coalesce(threads, 0), coalesce(turns, 0), started_at,
           greatest(0, extract(epoch FROM expires_at - now()))::float8
    FROM moorage_nodes LEFT JOIN (
        SELECT owner, count(*) threads, count(*) FILTER (WHERE is_active) turns
        FROM moorage_threads WHERE owner IS NOT NULL GROUP BY owner
    ) owned ON owner = id
    ORDER BY name, started_at
"""
_SERVER = """
    SELECT current_setting('server_version'), current_setting('transaction_read_only') = 'on',
           coalesce(has_schema_privilege(current_schema(), 'CREATE'), false),
           ARRAY(SELECT name FROM unnest('{fsync,synchronous_commit}'::text[]) name WHERE current_setting(name) = 'off')
"""


class Node(NamedTuple):
    """One node of a cluster, as the database knows it."""

    name: str
    state: Literal["up", "draining", "lost"]
    version: str
    address: str | None
    threads: int
    """For a lost node, those that no other has taken."""
    turns: int
    since: datetime
    lease_left_seconds: float


class Overview(NamedTuple):
    """A cluster's nodes, and the state of its database."""

    label: str
    format: int
    """0 where there are no tables yet."""
    nodes: list[Node]
    server_version: str
    is_read_only: bool
    may_create: bool
    unsafe_settings: list[str]
    """Those that are off, and let a crash of the server lose what it had confirmed."""


async def latest_threads(url: str, queries: Sequence[Query], seconds: float) -> list[Summary]:
    """Finds threads among the last few thousand only, which the index gives at once. Raises StoreError."""

    async def job(connection: Connection) -> list[Summary]:
        await schema.version_of(connection, database.label)
        selects = [rows.select(each, is_near=True) for each in queries]
        found = [row[0] for statement, values in selects for row in await connection.fetch(statement, *values)]
        return [msgspec.json.decode(each, type=Summary) for each in found]

    with closing(Database(url)) as database:
        return await database.run(job, seconds)


async def overview(url: str) -> Overview:
    """Reads the nodes and the database's settings. Raises StoreError."""

    async def job(connection: Connection) -> Overview:
        version = await schema.version_of(connection, database.label)
        nodes = [Node(*row) for row in await connection.fetch(_NODES)] if version else []
        return Overview(database.label, version, nodes, *(await connection.fetch(_SERVER))[0])

    with closing(Database(url)) as database:
        return await database.run(job, _SECONDS)
