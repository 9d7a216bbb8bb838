"""A store of each released format opens whole. Never edit a file in formats/: add one for the next version."""

import asyncio
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from contract.test_store import read
from harness import texts
from msgspec.structs import replace

from moorage.domain.state import fold
from moorage.host.thread import checkpoints, stored
from moorage.store.postgres.schema import VERSION as POSTGRES_VERSION
from moorage.store.sqlite.schema import VERSION
from moorage.store.sqlite.store import SqliteStore
from moorage.testing import say, script

FORMATS = Path(__file__).with_name("formats")
SHAPE = """
    SELECT m.type, m.name, c.name, c.type, c."notnull", c.pk FROM sqlite_master m LEFT JOIN pragma_table_info(m.name) c
    ORDER BY m.name, c.cid
"""


def test_each_format_of_both_stores_has_its_files_and_no_format_is_dropped():
    marks = {str(n): f"PRAGMA user_version = {n};" for n in range(1, VERSION + 1)}
    marks |= {f"postgres-{n}": f"INSERT INTO moorage_meta VALUES ({n}," for n in range(1, POSTGRES_VERSION + 1)}
    assert {path.name for path in FORMATS.glob("*.*")} == {name + end for name in marks for end in (".sql", ".json")}
    assert [name for name, mark in marks.items() if mark not in (FORMATS / f"{name}.sql").read_text()] == []


def test_a_new_store_has_the_tables_of_the_latest_format(world):
    assert world.run("exec", script(say("Stored."))).returncode == 0
    with closing(sqlite3.connect(world.home / "threads.db")) as new, closing(sqlite3.connect(":memory:")) as released:
        released.executescript((FORMATS / f"{VERSION}.sql").read_text())
        assert new.execute(SHAPE).fetchall() == released.execute(SHAPE).fetchall()


@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_a_stored_thread_shows_what_it_showed_and_carries_on(world, version):
    with closing(sqlite3.connect(world.home / "threads.db")) as database:
        database.executescript((FORMATS / f"{version}.sql").read_text())
    shown = json.loads((FORMATS / f"{version}.json").read_text())
    app = world.app()
    (thread,) = (each["id"] for each in app.call("thread/list")["data"])
    preview = app.call("thread/read", threadId=thread)["thread"]["preview"]
    assert app.call("thread/list", searchTerm=preview[:9].upper())["data"][0]["id"] == thread
    turns = app.history(thread)
    assert [turn["status"] for turn in turns] == [turn["status"] for turn in shown]
    for turn, before in zip(turns, shown, strict=True):
        for item, earlier in zip(turn["items"], before["items"], strict=True):
            assert earlier.items() <= item.items()

    app.call("thread/resume", threadId=thread, cwd=str(world.workspace))
    app.turn(thread, say("again"))
    assert texts(world.model.requests[-1], "assistant") == ["so far"] * (1 + (version > 3))


@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_a_checkpoint_at_any_pause_loads_as_the_log_does(tmp_path, version, monkeypatch):
    monkeypatch.setattr(checkpoints, "_ITEMS_IN_A_PART", 2)
    with closing(sqlite3.connect(tmp_path / "threads.db")) as database:
        database.executescript((FORMATS / f"{version}.sql").read_text())
        (thread,) = database.execute("SELECT id FROM threads").fetchone()

    async def scenario():
        store = SqliteStore(tmp_path, tmp_path)
        whole, records = await stored.load(store, thread), await read(store, thread)
        for state in (fold(thread, records[:count]) for count in range(1, len(records) + 1)):
            if not state.active:
                await checkpoints.save(store, thread, checkpoints.taken(state))
                assert await stored.load(store, thread) == replace(whole, checkpoint_seq=state.seq)
        await checkpoints.save(store, thread, [each[:-9] for each in checkpoints.taken(state)])
        assert await stored.load(store, thread) == whole
        await store.close()

    asyncio.run(scenario())
