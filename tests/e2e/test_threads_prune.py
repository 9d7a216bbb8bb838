"""`moorage threads prune`, and the room that deleting gives back."""

import json
import sqlite3
from argparse import ArgumentTypeError
from contextlib import closing

import pytest
from harness import TRUSTED, until
from pictures import data_url
from terminal import at_a_terminal

from moorage.cli.args.amounts import duration_ms, size_bytes
from moorage.testing import call, say

MB = 1_000_000
DAY_MS = 86_400_000


def sql(world, *statements):
    with closing(sqlite3.connect(world.home / "threads.db", isolation_level=None, timeout=10)) as database:
        return [database.execute(each).fetchall() for each in statements][-1]


def store_size(home):
    return sum(path.stat().st_size for path in home.glob("threads.db*"))


def put_away(world, app, thread, days):
    app.unload(thread)
    until(lambda: sql(world, f"SELECT owner FROM threads WHERE id = '{thread}'") == [(None,)])
    sql(world, f"UPDATE threads SET updated_ms = updated_ms - {days * DAY_MS} WHERE id = '{thread}'")
    return thread


def with_images(app, *seeds):
    thread, images = app.thread(**TRUSTED), [{"type": "image", "url": data_url(seed, MB)} for seed in seeds]
    app.end_of(app.call("turn/start", threadId=thread, input=images)["turn"]["id"])
    return thread


def prune(world, *arguments):
    result = world.run("threads", "prune", "--json", *arguments)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_pruning_by_age_asks_first_and_spares_what_is_in_use(world):
    app = world.app()
    parent = with_images(app, 1)
    app.turn(parent, call("exec_command", {"cmd": "seq 30000"}), say("Done."))
    child = app.call("thread/fork", threadId=parent, excludeTurns=True)["thread"]["id"]
    grandchild = app.call("thread/fork", threadId=child, excludeTurns=True)["thread"]["id"]
    archived, empty, queued, used, loaded = with_images(app, 2, 3), *(app.thread() for _ in range(4))
    for days, thread in enumerate([used, queued, empty, archived, parent, child], 40):
        put_away(world, app, thread, days)
    put_away(world, app, grandchild, 0)
    app.call("thread/archive", threadId=archived)
    sql(world, f"UPDATE threads SET updated_ms = 1 WHERE id IN ('{loaded}', '{archived}')")
    sql(world, f"UPDATE threads SET waiting = 1 WHERE id = '{queued}'")
    history, before = app.history(grandchild), store_size(world.home)

    plan = prune(world, "--older-than", "30d", "--dry-run")
    assert [each["id"] for each in plan["threads"]] == [archived, child, parent, empty, used] and plan["in_use"] == 2
    assert [each["bytes"] // MB for each in plan["threads"]] == [2, 0, 0, 0, 0]
    unasked = world.run("threads", "prune", "--older-than", "30d")
    assert unasked.returncode == 1 and "Add --yes" in unasked.stderr and "Deleting 5 threads frees" in unasked.stdout

    def use_one_and_agree(_):
        app.call("thread/resume", threadId=used)
        app.unload(used)
        return b"y\n"

    with at_a_terminal(world, "threads", "prune", "--older-than", "1 month") as (process, type_in):
        assert archived[-8:] in type_in(use_one_and_agree)
        assert process.wait() == 0
    assert {key for (key,) in sql(world, "SELECT id FROM threads")} == {grandchild, queued, used, loaded}
    assert app.take("thread/deleted", threadId=archived) and app.history(grandchild) == history
    assert store_size(world.home) < min(before - 2 * MB, 1.5 * MB) and any((world.home / "spill" / parent).iterdir())

    app.call("thread/delete", threadId=grandchild)
    assert store_size(world.home) < MB / 2 and not (world.home / "spill" / parent).exists()


def test_pruning_by_size_converts_an_older_store_and_sweeps_what_a_crash_left(world):
    app = world.app()
    crashed, oldest, middle, newest = (put_away(world, app, with_images(app, n), 9 - n) for n in range(4))
    (spilt := world.home / "spill" / crashed).mkdir(parents=True)
    (spilt / "output.txt").write_text("left")
    sql(
        world,
        f"DELETE FROM threads WHERE id = '{crashed}'",
        f"INSERT INTO deletions VALUES ('{crashed}', 1e15, 'null')",
        f"INSERT INTO payloads VALUES ('unused', zeroblob({MB}))",
        "PRAGMA auto_vacuum = NONE",
        "VACUUM",
    )
    history, done = app.history(newest), prune(world, "--max-size", "2.5 MiB", "--yes")
    assert done["deleted"] == [oldest] and done["bytes_after"] <= store_size(world.home) < 2.5 * MB
    assert sql(world, "PRAGMA auto_vacuum") == [(2,)] and not spilt.exists() and app.history(newest) == history
    left = sql(world, "SELECT thread FROM events UNION SELECT thread FROM payload_uses")
    assert left == [(middle,), (newest,)] and sql(world, "SELECT count() FROM payloads") == [(2,)]


@pytest.mark.parametrize(
    ("read", "good", "bad"),
    [
        (
            duration_ms,
            {"30d": 30 * DAY_MS, "2 Weeks": 14 * DAY_MS, "1d 12h": 1.5 * DAY_MS, ".5y": 182.5 * DAY_MS, "1m": 60_000},
            ["", "30", "-1d", "d", "6M", "3 fortnights", "1e3d", "1d5"],
        ),
        (
            size_bytes,
            {"2G": 2 << 30, "500mb": 500 << 20, "1.5 GiB": 3 << 29, "10 bytes": 10, "250000": 250_000, "0": 0},
            ["", "500", "-1G", "G", "2X", "1,5G", "infG"],
        ),
    ],
)
def test_amounts_are_read_as_people_type_them(read, good, bad):
    assert {text: read(text) for text in good} == good
    for text in bad:
        with pytest.raises(ArgumentTypeError, match="such as"):
            read(text)
