"""Filling a threads.db, and reading all that a copy of it must keep."""

import sqlite3
from contextlib import closing
from pathlib import Path

from moorage.store import base

FIELDS = base.FIELDS[: base.FIELDS.index("waiting") + 1]  # those that format 3 has too
FORMATS = Path(__file__).with_name("contract") / "formats"


def sql(home, script):
    home.mkdir(exist_ok=True)
    with closing(sqlite3.connect(home / "threads.db")) as database:
        database.executescript(script)


def add_threads(home, *ids):
    """To a store of format 3, as further copies of its first thread."""
    columns = ", ".join(("seq", "epoch", "searchable", *FIELDS[1:]))
    first = "(SELECT id FROM threads WHERE rowid = 1)"
    script = "".join(
        f"INSERT INTO threads (id, {columns}) SELECT '{each}', {columns} FROM threads WHERE rowid = 1;"
        f"INSERT INTO events SELECT '{each}', seq, at_ms, body FROM events WHERE thread = {first};"
        for each in ids
    )
    sql(home, f"BEGIN; {script} COMMIT")


def rename(home, thread, name):
    """As a daemon would, by one more event."""
    body = f"""CAST('{{"type":"thread_named","name":"{name}"}}' AS BLOB)"""
    sql(
        home,
        f"UPDATE threads SET seq = seq + 1, name = '{name}', searchable = '{name}' || searchable WHERE id = '{thread}';"
        f"INSERT INTO events SELECT id, seq, 7, {body} FROM threads WHERE id = '{thread}'",
    )


def contents(home):
    parts = {"threads": f"{', '.join(FIELDS)}, seq", "events": "*", "deletions": "*", "meta": "*"}
    parts |= {"payloads": "*", "payload_uses": "*"}
    with closing(sqlite3.connect(home / "threads.db")) as database:
        tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master")}
        return {
            name: sorted(database.execute(f"SELECT {parts[name]} FROM {name}")) if name in tables else []
            for name in parts
        }
