"""`moorage store copy` between SQLite files. tests/interop has the same on Postgres."""

import asyncio
import json

import pytest
from copying import FORMATS, add_threads, contents, rename, sql

from moorage.config.shown import without_secrets
from moorage.store.copying.copy import StoreCopy
from moorage.store.copying.sqlite_end import SqliteEnd
from moorage.store.sqlite.owners import Owner


def copy(source, target, on_events=lambda done, total: None, **options):
    outcomes = {}
    ends = (SqliteEnd(each / "threads.db") for each in (source, target))
    asyncio.run((made := StoreCopy(*ends, outcomes.__setitem__, on_events, **options)).run())
    return outcomes, made


@pytest.mark.parametrize("version", [1, 2, 3, 4])
def test_every_format_is_copied_whole_and_left_as_it_was(tmp_path, version):
    sql(source := tmp_path / "source", (FORMATS / f"{version}.sql").read_text())
    before = (source / "threads.db").read_bytes()
    assert [*copy(source, tmp_path / "new")[0].values()] == ["copied"]
    assert [*copy(source, tmp_path / "new")[0].values()] == ["same"]
    assert (source / "threads.db").read_bytes() == before
    copy(tmp_path / "new", source)  # which upgrades it
    assert contents(tmp_path / "new") == contents(source)


def test_a_thread_that_lacks_a_payload_is_not_copied(tmp_path):
    sql(source := tmp_path / "source", (FORMATS / "4.sql").read_text() + "DELETE FROM payloads WHERE rowid = 1")
    assert [*copy(source, tmp_path / "new")[0].values()] == ["damaged"]


def test_an_interrupted_copy_leaves_whole_threads_and_a_busy_source_is_noticed(tmp_path, monkeypatch):
    monkeypatch.setattr("moorage.store.copying.sqlite_end.CHUNK_ROWS", 10)
    sql(source := tmp_path / "source", (FORMATS / "3.sql").read_text())
    add_threads(source, *"abcd")

    def interrupt(done, total):
        if done > total * 0.7:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        copy(source, target := tmp_path / "target", interrupt, batch_events=120)
    assert [len(contents(target)[name]) for name in ("threads", "events")] == [2, 108]
    assert copy(source, target, lambda done, _: done == 108 and rename(source, "d", "late"), batch_events=120)[
        1
    ].has_source_changed
    assert copy(source, target)[0]["d"] == "extended" and contents(target) == contents(source)


def test_the_commands_say_what_they_did_and_refuse_what_they_cannot_do(world):
    sql(source := world.root / "source", (FORMATS / "3.sql").read_text())
    add_threads(source, "a", "b")
    (source / "run").mkdir()
    owner = Owner(source / "run")
    sql(source, f"UPDATE threads SET owner = '{owner.name}' WHERE id = 'a'; DELETE FROM events WHERE rowid = 120")
    ended = world.run("store", "copy", source, "configured")
    assert ended.returncode == 1 and "daemon stop" in ended.stderr and not (world.home / "threads.db").exists()
    owner.close()
    ended = world.run("store", "copy", source / "threads.db", "configured")
    assert ended.returncode == 1 and "Thread b lacks" in ended.stderr
    assert "2 copied; 1 damaged" in ended.stdout and 'store = "sqlite"' in ended.stdout
    for words in ([source, "postgres:/me:hunter2@127.0.0.1/db"], ["a", "b", "postgresql://me:hunter2@127.0.0.1/db"]):
        ended = world.run("store", "copy", *words)
        assert ended.returncode and "hunter2" not in ended.stderr and not [*world.workspace.iterdir()]
    assert json.loads(world.run("nodes", "--json").stdout) == {"store": "sqlite", "nodes": []}
    assert not (world.home / "daemon.lock").exists()


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:12/hunter2@h/d",
        "postgres://me:a b@hunter2@h/d",
        "me:hunter2@h",
        "postgres://h?password=@hunter2",
    ],
)
def test_a_client_is_not_shown_the_password_of_a_store_however_it_is_written(url):
    assert "hunter2" not in without_secrets({"store": url})["store"]
