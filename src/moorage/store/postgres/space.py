"""Measuring what each thread takes in Postgres, and freeing what has no thread."""

import msgspec

from moorage.domain.state import Summary
from moorage.store.base import Census, Share, Tenant
from moorage.store.postgres.database import Connection
from moorage.store.postgres.lease import LIVING
from moorage.store.postgres.rows import id_of

SECONDS = 500
_TABLES = (
    "moorage_threads",
    "moorage_events",
    "moorage_checkpoints",
    "moorage_payload_uses",
    "moorage_payloads",
    "moorage_passages",
)
_ROW_BYTES = 150
"""What an event's row and its entry in the index take, apart from its body."""
_TENANTS = f"SELECT summary, epoch, is_active OR coalesce(owner IN {LIVING}, false) FROM moorage_threads"
_SHARES = f"""
    SELECT ARRAY[thread], sum(pg_column_size(body) + {_ROW_BYTES}) FROM moorage_events GROUP BY thread
    UNION ALL SELECT ARRAY[thread], pg_column_size(body) FROM moorage_checkpoints
    UNION ALL SELECT ARRAY[thread], sum(pg_column_size(it.*)) FROM moorage_passages it GROUP BY thread
    UNION ALL SELECT users, sum(size) FROM (
        SELECT pg_column_size(body) AS size,
               ARRAY(SELECT thread FROM moorage_payload_uses WHERE digest = it.digest ORDER BY 1) AS users
        FROM moorage_payloads it
    ) payload GROUP BY users
"""
SWEEP = """
    DELETE FROM moorage_payloads WHERE digest IN (
        SELECT digest FROM moorage_payloads it
        WHERE NOT EXISTS (SELECT FROM moorage_payload_uses WHERE digest = it.digest) LIMIT 32
    ) RETURNING true
"""
"""Two threads that are deleted at once each see the other's use of a payload, and both leave it."""


async def census(connection: Connection) -> Census:
    found = await connection.fetch(_SHARES)
    shares = [Share([*map(id_of, users)], int(size)) for users, size in found]
    decode = msgspec.json.Decoder(Summary).decode
    tenants = [Tenant(decode(summary), epoch, is_held) for summary, epoch, is_held in await connection.fetch(_TENANTS)]
    return Census(tenants, shares, sum(each.size for each in shares), 0, "not_surely")


async def vacuum(connection: Connection) -> None:
    """Lets new rows reuse the room of deleted ones. Only empty pages at a table's end go back to the disk."""
    await connection.execute(f"VACUUM (SKIP_LOCKED) {', '.join(_TABLES)}")


async def size_on_disk(connection: Connection) -> int:
    statement = "SELECT sum(pg_total_relation_size(name::regclass)) FROM unnest($1::text[]) name"
    return int(await connection.fetchval(statement, _TABLES))
