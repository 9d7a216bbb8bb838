"""A home on a small disk of its own, which only the one command sees."""

import json
import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from chaos.disk import UNSHARE, can_mount
from harness import TRUSTED, RefusedError, outputs
from pictures import data_url

from moorage.testing import call, say

pytestmark = pytest.mark.skipif(not can_mount(), reason="it needs a mount namespace")


def on_small_disk(then="true", options="size=40m"):
    """A launcher that moves the home to a tmpfs, and runs a line of shell there first."""
    move = f'cd "$MOORAGE_HOME" && mount -t tmpfs -o {options} home "$PWD" && cp config.toml "$PWD"/ && cd "$PWD"'
    return (*UNSHARE, "sh", "-c", f'({move} && {{ {then}; true; }}) 2>/dev/null && exec "$@"', "sh")


def filling(folder):
    return f"mkdir -p {folder} && cat /dev/zero >{folder}/big"


def as_seen_by(app, path):
    return Path(f"/proc/{app.process.pid}/root{path}")


def fill(folder):
    folder.mkdir(parents=True)
    with pytest.raises(OSError, match="No space"), (folder / "big").open("wb", buffering=0) as file:
        while True:
            file.write(bytes(1 << 20))


def test_a_flood_leaves_room_for_the_store_and_for_another_threads_output(world):
    def printed(thread, command):
        app.turn(thread, call("exec_command", {"cmd": command}), say("Done."))
        return outputs(world.model.requests[-1])[-1]

    app = world.app("--no-daemon", launcher=on_small_disk())
    modest, greedy = app.thread(**TRUSTED), app.thread(**TRUSTED)
    earlier = re.search(r"All of it is in (\S+)\]", printed(modest, "seq 30000"))[1]
    for _ in range(3):
        flood = printed(greedy, "yes | head -c 50000000; echo the end")
        saved, path = re.search(r"The first (\d+) bytes are in (\S+)\]", flood).groups()
        assert as_seen_by(app, path).stat().st_size == int(saved) > 1 << 20
        assert "disk of moorage's home is nearly full" in flood and flood.endswith("the end\n")
    assert "All of it is in" in printed(modest, "seq 30000")
    assert as_seen_by(app, earlier).read_text().endswith("30000\n")

    home, large = as_seen_by(app, world.home), [{"role": "user", "content": "x" * 5_000_000}]
    fill(home / "spill/of-an-older-release")
    app.call("thread/inject_items", threadId=modest, items=large)
    assert as_seen_by(app, earlier).exists() and "saved output made way" in (home / "daemon.log").read_text()

    shutil.rmtree(home / "spill")
    fill(home / "tmp/of-a-thread")
    with pytest.raises(RefusedError, match=r"is full\. The home takes \d+ MiB: .*tmp/ \d+ MiB.* Deleting what is in"):
        for _ in range(8):  # the write-ahead log may have room of its own
            app.call("thread/inject_items", threadId=modest, items=large)
    assert (home / "tmp/of-a-thread/big").exists()


@pytest.mark.parametrize("folder", ["spill/thread", "package-caches/project"])
def test_what_can_be_made_again_gives_way_to_a_start(world, folder):
    launcher = on_small_disk(f"{filling(folder)}; touch -d yesterday {folder}")
    assert world.run("exec", "--no-daemon", "Hello", launcher=launcher).returncode == 0


def test_doctor_names_what_fills_the_home_when_nothing_can_start(world):
    result = world.run("doctor", "--json", launcher=on_small_disk(filling("tmp/thread")))
    found = {each["subject"]: each for each in json.loads(result.stdout)["checks"]}
    assert result.returncode == 1 and found["model"]["status"] == "ok"
    for subject in ("home", "daemon"):
        assert found[subject]["status"] == "failed" and "tmp/ 39 MiB" in found[subject]["message"]


def test_prune_gives_room_back_on_a_disk_that_has_next_to_none(world):
    app = world.app()
    for seeds in (range(2), range(2, 4)):
        thread, images = app.thread(), [{"type": "image", "url": data_url(seed, 1_400_000)} for seed in seeds]
        app.end_of(app.call("turn/start", threadId=thread, input=images)["turn"]["id"])
    assert world.run("daemon", "stop").returncode == 0
    with closing(sqlite3.connect(world.home / "threads.db")) as database:
        database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    shutil.copy(world.home / "threads.db", world.outside)
    launcher = on_small_disk(f"cp {world.outside}/threads.db .; {filling('tmp/t')}; truncate -s -300K tmp/t/big")
    result = world.run("threads", "prune", "--no-daemon", "--max-size", "4M", "--yes", "--json", launcher=launcher)
    done = json.loads(result.stdout)
    assert len(done["deleted"]) == 1 and done["bytes_after"] < 3_000_000 < done["bytes_before"], result.stderr


def test_what_does_not_fit_takes_no_room_from_other_threads(world):
    app = world.app("--no-daemon", launcher=on_small_disk(options="size=12m"))
    thread, images = app.thread(), [{"type": "image", "url": data_url(seed, 1_400_000)} for seed in range(9)]
    with pytest.raises(RefusedError, match="room"):
        app.call("turn/start", threadId=thread, input=images)
    assert shutil.disk_usage(as_seen_by(app, world.home)).free > 8 << 20
    for each in (app.thread(), thread):
        assert app.turn(each, say("There is room."))["status"] == "completed"
