"""What grows in the home and in memory is pruned, and what somebody wrote is not."""

import asyncio
import gc
import json
import os
import sys
import time

import psutil
import pytest
from harness import until

from moorage.auth.account import Account
from moorage.auth.logins import Logins
from moorage.config.adopt.backups import NEWEST_KEPT, Backups
from moorage.domain.ids import now_ms
from moorage.domain.settings import ServerDefinition
from moorage.host.cleanup import STAMP
from moorage.pool.server import log as server_logs
from moorage.store.sqlite import store as sqlite
from moorage.tools.output import room, spill

DAY = 24 * 3600


def aged(path, days, data=b""):
    if data is None:
        path.mkdir(parents=True)
    else:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    os.utime(path, (time.time() - days * DAY,) * 2)
    return path


def with_store(home, scenario):
    async def run():
        (home / "run").mkdir(exist_ok=True)
        store = sqlite.SqliteStore(home, home / "run")
        try:
            return await scenario(store)
        finally:
            await store.close()

    return asyncio.run(run())


def test_old_files_go_once_a_thread_unloads(world):
    home = world.home
    going = [
        aged(home / name, 31)
        for name in ("logs/gone.log", "logs/gone.log.1", "run/.7-ab", "run/keeper-0123456789abcdef")
    ]
    going += [aged(home / "spill/one/old.txt", 8), aged(home / "spill/empty", 8, None)]
    staying = [aged(home / "logs/quiet.log", 29), aged(home / "spill/one/new.txt", 6), aged(home / "run/.8-cd", 0)]
    staying += [aged(home / "spill/mounted", 0, None), aged(world.workspace / "linked.txt", 31)]
    (home / "spill/link").symlink_to(world.workspace)
    aged(home / STAMP, 2)
    app = world.app()
    app.unload(app.thread())
    until(lambda: not any(path.exists() for path in going))
    assert [path for path in going + staying if path.exists()] == staying


def test_catalogs_are_bounded_in_number_bytes_and_age(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite, "MOST_CATALOGS", 3)
    monkeypatch.setattr(sqlite, "MOST_CATALOG_BYTES", 100)

    async def scenario(store):
        async def left_after(**sizes):
            for key, size in sizes.items():
                await store.save_catalog(key, b"x" * size)
            return "".join([key for key in "abcdefg" if await store.load_catalog(key)])

        assert await left_after(a=1, b=1, c=1) == "abc"
        assert await left_after(a=1, d=1) == "acd"
        assert await left_after(e=99) == "de"
        assert await left_after(f=101) == "f"
        assert await left_after(a=1, b=1) == "ab"
        monkeypatch.setattr(sqlite, "now_ms", lambda: now_ms() + sqlite.CATALOGS_KEPT_MS + 1)
        assert await left_after(g=1) == "g"

    with_store(tmp_path, scenario)


def test_the_oldest_logs_and_spill_files_go_when_there_are_too_many(tmp_path, monkeypatch):
    monkeypatch.setattr(room, "MAX_TOTAL_BYTES", 25)
    monkeypatch.setattr(server_logs, "KEPT_FILES", 3)
    spilled = [aged(tmp_path / f"spill/{days}/out.txt", days, b"x" * 10) for days in (1, 2, 3)]
    logs = [aged(tmp_path / f"logs/{days}.log", days) for days in (1, 2, 3)]
    spill.Spill(tmp_path, "other").save(b"new", "txt")
    server_logs.ServerLog(str(tmp_path / "logs/new.log"), list).write("stderr", ["hello"])
    assert [each.exists() for each in spilled] == [each.exists() for each in logs] == [True, True, False]


def test_backups_keep_the_first_the_newest_and_what_undoing_needs(tmp_path):
    backups, file = Backups(tmp_path), tmp_path / "mcp.json"

    def keep(name):
        return backups.keep(file, json.dumps({"mcpServers": {name: {"command": name}}}).encode())

    first, spare, needed = keep("a"), keep("a"), keep("b")
    newest = [keep("a") for _ in range(NEWEST_KEPT)]
    assert sorted(spare.parent.iterdir()) == [first, needed, *newest]
    assert len(backups.originals(file)) == 2


@pytest.mark.skipif(sys.platform != "linux", reason="other systems take freed pages back when they choose")
def test_the_memory_of_an_unloaded_thread_goes_back_to_the_system(world):
    app = world.app()
    thread, daemon = app.thread(ephemeral=True), psutil.Process(world.daemon()["pid"])
    before = daemon.memory_info().rss
    for _ in range(10):
        app.call("thread/inject_items", threadId=thread, items=[{"role": "user", "content": "x" * 20_000}] * 100)
    assert daemon.memory_info().rss > before + 15e6
    app.unload(thread)
    until(lambda: daemon.memory_info().rss < before + 10e6)


def test_an_account_is_shared_while_its_server_is_in_use_and_then_forgotten(tmp_path):
    def access(port):
        return logins.access(ServerDefinition(name="ide", url=f"http://127.0.0.1:{port}/mcp"), {}, "/")

    def accounts():
        return sum(type(each) is Account and each.vault.path.is_relative_to(tmp_path) for each in gc.get_objects())

    logins = Logins(tmp_path, spawner=None)
    held = [access(port) for port in (1, 1, 2, 3)]
    assert accounts() == 3
    del held[2:]
    assert accounts() == 1
