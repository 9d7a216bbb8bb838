"""A store that is damaged, newer or read-only gives a clear error."""

import asyncio
import os
import shutil
import sqlite3
import subprocess
from contextlib import closing

import pytest
from acp_editor import Editor
from gateway_wire import Viewer
from harness import RefusedError

from moorage.cli.commands.doctor.store import try_store
from moorage.domain import events as e
from moorage.domain.errors import StoreError
from moorage.domain.settings import Sandbox, ThreadSettings
from moorage.domain.state import fold, summarise
from moorage.host.thread import stored
from moorage.store.base import Query
from moorage.store.sqlite.store import SqliteStore
from moorage.testing import say

SETTINGS = ThreadSettings(cwd="/w", model="m", provider="p", approval="never", sandbox=Sandbox("read-only"))
TURNS = [event for n in range(300) for event in (e.TurnStarted(f"t{n}"), e.TurnEnded(f"t{n}", "failed", "x" * 300))]
RECORDS = [e.Record(seq, 5, event) for seq, event in enumerate([e.ThreadCreated(SETTINGS, "exec"), *TURNS], 1)]


def with_store(home, use):
    async def run():
        store = SqliteStore(home, home.parent)
        try:
            return await use(store)
        finally:
            await store.close()

    return asyncio.run(run())


async def read_all(store):
    await store.list_threads(Query(limit=5))
    return await stored.load(store, "a")


@pytest.fixture
def path(tmp_path):
    (home := tmp_path / "sound").mkdir()
    with_store(home, lambda store: store.create(summarise(fold("a", RECORDS)), RECORDS))
    return home / "threads.db"


def execute(path, statement):
    with closing(sqlite3.connect(path, timeout=30)) as database, database:
        database.execute(statement)


def crashed_after(path, statement):
    """A copy as a kill leaves it, with that change only in the write-ahead log."""
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.execute(statement)
        return shutil.copytree(path.parent, path.parent.with_name("crashed")) / path.name


def overwrite(path, offset, data):
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(data)


def contents(directory):
    return {each.name: each.read_bytes() for each in directory.iterdir()}


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: os.truncate(path, path.stat().st_size // 2),
        lambda path: os.truncate(path, path.stat().st_size - 1000),
        lambda path: overwrite(path, 0, b"garbage" * 20),
        lambda path: overwrite(path, path.stat().st_size // 8192 * 4096, b"\xff" * 4096),
        "DELETE FROM events WHERE seq = 1",
        "DELETE FROM events WHERE seq IN (100, 101)",
        "DELETE FROM events WHERE seq = 601",
        "DELETE FROM events",
        "UPDATE events SET body = x'7bff' WHERE seq = 9",
        "UPDATE events SET body = 7 WHERE seq = 9",
        "UPDATE events SET body = CAST(replace(body, '\"t3\"', '\"u3\"') AS BLOB) WHERE seq = 9",
        "UPDATE threads SET created_ms = 'soon'",
        "DELETE FROM meta",
        "UPDATE meta SET value = 5",
        "DROP TABLE events",
    ],
)
def test_damage_is_never_taken_for_a_shorter_thread(path, damage):
    assert with_store(path.parent, read_all).seq == len(RECORDS)
    execute(path, damage) if isinstance(damage, str) else damage(path)
    with pytest.raises(StoreError, match="from a backup"):
        with_store(path.parent, read_all)


@pytest.mark.parametrize(("name", "offset"), [("threads.db-wal", 0), ("threads.db-wal", 17), ("threads.db", None)])
def test_a_write_ahead_log_that_sqlite_would_drop_is_kept_and_reported(path, name, offset):
    home = crashed_after(path, "UPDATE threads SET name = 'latest'").parent
    if offset is None:
        os.truncate(home / name, 0)
    else:
        overwrite(home / name, offset, b"garbage")
    before = contents(home)
    with pytest.raises(StoreError, match=f"{name}.* is damaged"):
        with_store(home, read_all)
    assert contents(home) == before


def test_a_torn_end_of_the_write_ahead_log_costs_only_its_last_commit(path):
    home = crashed_after(path, "DELETE FROM events WHERE seq > 300").parent
    os.truncate(log := home / "threads.db-wal", log.stat().st_size - 100)
    assert with_store(home, read_all).seq == len(RECORDS)


@pytest.mark.parametrize("has_crashed", [False, True])
def test_a_newer_store_keeps_every_byte_and_gains_no_file(path, has_crashed):
    path = (crashed_after if has_crashed else execute)(path, "PRAGMA user_version = 999") or path
    before = contents(path.parent)
    assert len(before) == (3 if has_crashed else 1)
    with pytest.raises(StoreError, match=r"format 999.*Upgrade moorage"):
        with_store(path.parent, read_all)
    assert contents(path.parent) == before


def test_a_title_that_is_no_longer_text_hides_no_thread(path):
    execute(path, "UPDATE threads SET preview = CAST(x'e6697273' AS TEXT)")
    [listed] = with_store(path.parent, lambda store: store.list_threads(Query(limit=5)))
    assert listed.preview == "\ufffdirs"


@pytest.mark.parametrize("is_replaced", [False, True])
def test_nothing_is_acknowledged_once_the_file_is_gone(path, is_replaced):
    async def create(store):
        moved = path.rename(path.with_name("moved"))
        if is_replaced:
            shutil.copy(moved, path)
        await store.create(summarise(fold("b", RECORDS)), RECORDS)

    with pytest.raises(StoreError, match="removed or replaced"):
        with_store(path.parent, create)


def test_doctor_finds_a_bad_page_that_no_listing_reads(path):
    assert [each.status for each in try_store(path.parent)] == ["ok"]
    overwrite(path, path.stat().st_size // 8192 * 4096, bytes(4096))
    [finding] = try_store(path.parent)
    assert finding.status == "failed" and "from a backup" in finding.message


def test_a_restored_backup_has_its_threads_and_a_write_ahead_log_again(path):
    (home := path.parent.with_name("restored")).mkdir()
    execute(path, f"VACUUM INTO '{home / path.name}'")
    assert with_store(home, read_all).seq == len(RECORDS)
    with closing(sqlite3.connect(home / path.name)) as database:
        assert database.execute("PRAGMA journal_mode").fetchone() == ("wal",)


def test_a_store_that_was_upgraded_meanwhile_is_refused_too(path):
    async def claim(store):
        execute(path, "PRAGMA user_version = 999")
        await store.claim("a")

    with pytest.raises(StoreError, match="Upgrade moorage"):
        with_store(path.parent, claim)


@pytest.mark.cold_start
def test_a_read_only_store_is_refused_and_works_once_it_is_writable(world, path):
    unprivileged = ("unshare", "--map-user=1") if os.geteuid() == 0 else ()  # root may write to anything
    if unprivileged and not (shutil.which("unshare") and subprocess.run([*unprivileged, "true"]).returncode == 0):
        pytest.skip("root cannot give up its rights here")
    (path := path.rename(world.home / path.name)).chmod(0o400)
    result = world.run("exec", "hello", launcher=unprivileged)
    assert result.returncode == 1 and f"{path} cannot be written" in result.stderr
    assert list(world.home.glob("threads.db-*")) == []
    path.chmod(0o600)
    assert world.run("threads", "list", launcher=unprivileged).returncode == 0


@pytest.mark.cold_start
def test_every_command_says_why_the_store_cannot_be_opened_even_with_no_log(world, path):
    execute(path := path.rename(world.home / path.name), "DELETE FROM meta")
    (world.home / "daemon.log").symlink_to(os.devnull)
    commands = [("app-server",), ("mcp-server",), ("acp",), ("hub",), ("exec", "hello"), ("daemon", "start")]
    for process in [world.start(*each) for each in commands]:
        out, err = process.communicate(b"", 30)
        assert (process.returncode, out) == (1, b"") and f"{path} is damaged" in err.decode(), process.args


def test_a_damaged_thread_is_refused_on_every_front_and_spoils_no_other(world):
    app = world.app()
    app.turn(thread := app.thread(), say("one"))
    app.unload(thread)
    execute(world.home / "threads.db", "DELETE FROM events WHERE seq = (SELECT max(seq) FROM events)")
    missing = f"An event of thread {thread} is missing"

    for method in ("thread/read", "thread/resume", "thread/fork"):
        with pytest.raises(RefusedError, match=missing):
            app.call(method, threadId=thread)
    editor = Editor(world)
    assert missing in editor.error("session/load", sessionId=thread, cwd=editor.cwd, mcpServers=[])["message"]
    refusal = Viewer(world).refusal("session.resume", session_id=thread)
    assert refusal["reason"] == "storage_unavailable" and missing in refusal["detail"]
    assert missing in world.run("exec", "resume", thread, "more").stderr

    app.call("thread/delete", threadId=thread)
    app.turn(app.thread(), say("two"))
