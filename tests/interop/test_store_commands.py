"""`moorage store copy`, `nodes`, `doctor` and `ps` on Postgres, and what a new user gets wrong."""

import json
import os
import signal
import socket

import pytest
from copying import FORMATS, add_threads, contents, rename, sql
from harness import toml, until
from interop.postgres import PASSWORD, query
from pictures import data_url

from moorage import __version__
from moorage.testing import say

TABLES = "SELECT FROM pg_tables WHERE tablename LIKE 'moorage%'"


def copy(world, source, target, code=0, **options):
    ended = world.run("store", "copy", source, target, **options)
    said = ended.stdout + ended.stderr
    assert ended.returncode == code and PASSWORD not in said, said
    return said


@pytest.fixture
def source(tmp_path):
    sql(tmp_path / "source", (FORMATS / "3.sql").read_text())
    return tmp_path / "source"


def test_a_home_moves_to_a_cluster_and_back_whole(world, cluster):
    app = world.app()
    named, archived, deleted, open_turn = (app.thread() for _ in range(4))
    for thread in (named, archived, deleted):
        app.turn(thread, say("é\0🦀" * 20_000))
    app.call("thread/name/set", threadId=named, name="Näme")
    app.call("thread/archive", threadId=archived)
    app.call("thread/delete", threadId=deleted)
    app.begin_turn(open_turn, say("so ", "far", hold="never"))
    app.take("item/agentMessage/delta", threadId=open_turn)
    history = app.history(named)
    assert "daemon stop" in copy(world, world.home, cluster.url, 1) and not query(cluster.url, TABLES)
    app.process.kill()
    world.kill_daemon()

    files = {name: (world.home / name).read_bytes() for name in ("threads.db", "threads.db-wal")}
    said = copy(world, world.home, cluster.url)
    assert "3 copied" in said and f"store = {toml(cluster.url.replace(f':{PASSWORD}', ''))}" in said
    assert files == {name: (world.home / name).read_bytes() for name in files} and "secret" not in said
    node = cluster.node("a")
    assert "3 copied" in copy(node, "configured", back := world.root / "back")
    assert contents(back) == contents(world.home) and contents(back)["deletions"]
    assert query(cluster.url, "SELECT id FROM moorage_threads WHERE is_active") == [(open_turn,)]

    there = node.app()
    until(lambda: not query(cluster.url, "SELECT FROM moorage_threads WHERE is_active"))
    assert there.history(open_turn)[0]["status"] == "interrupted" and there.history(named) == history
    assert [each["id"] for each in there.call("thread/list", searchTerm="NÄME")["data"]] == [named]
    there.call("thread/resume", threadId=named)
    there.turn(named, say("more"))
    assert "daemon stop" in copy(node, "configured", back, 1)
    assert "1 already there; 2 already there, and further on" in copy(node, world.home, "configured")
    there.process.kill()
    node.run("daemon", "stop")
    assert "2 extended" in copy(node, "configured", world.home)
    assert len(world.app().history(named)) == 2


def test_a_second_copy_extends_what_it_can_and_leaves_the_rest(cluster, source):
    node = cluster.node("a")
    grown, diverged, loaded, gone, dropped = ids = [f"01a2acf6-883e-7a3e-b72b-00000000000{n}" for n in range(5)]
    add_threads(source, *ids)
    app = node.app()
    assert "keeps its own secret" in copy(node, source, "configured")
    app.call("thread/name/set", threadId=diverged, name="theirs")
    app.call("thread/delete", threadId=gone)
    query(cluster.url, "UPDATE moorage_threads SET owner = (SELECT id FROM moorage_nodes) WHERE id = $1", loaded)
    for thread in ids:
        rename(source, thread, "ours")
    sql(source, f"DELETE FROM threads WHERE id = '{dropped}'; INSERT INTO deletions VALUES ('{dropped}', 1, NULL)")
    said = copy(node, source, "configured", 1)
    for words in ("1 extended", "1 deleted in the target", f"{diverged} has gone on", f"{loaded} has grown"):
        assert words in said
    assert f"{dropped} is deleted in the source" in said
    names = {each["id"]: each["name"] for each in app.call("thread/list")["data"]}
    assert (names[grown], names[diverged]) == ("ours", "theirs") and gone not in names
    assert "ours" not in (names[loaded], names[dropped])


def test_a_copy_that_is_killed_leaves_whole_threads_and_goes_on(world, postgres, source):
    url = postgres.new_database()
    add_threads(source, *range(2000))
    (world.root / ".pgpass").write_text(f"127.0.0.1:{postgres.port}:*:moorage:{PASSWORD}\n")
    (world.root / ".pgpass").chmod(0o600)
    process = world.start("store", "copy", source, bare := url.replace(f":{PASSWORD}", ""))
    until(lambda: query(url, TABLES) and query(url, "SELECT FROM moorage_threads LIMIT 1"))
    process.kill()
    process.wait()
    ((wanted, found),) = query(url, "SELECT sum(seq), (SELECT count(*) FROM moorage_events) FROM moorage_threads")
    assert 0 < wanted == found < 2001 * 54
    assert "already there" in copy(world, source, bare)
    copy(world, bare, world.root / "back")
    assert contents(world.root / "back") == contents(source)
    world.configure(f"store = {toml(bare)}")
    assert world.run("daemon", "start").returncode == 0


def test_nodes_shows_each_state_and_joins_nothing(cluster):
    onlooker = cluster.node("onlooker")
    assert "No node is running" in onlooker.run("nodes").stdout and not query(cluster.url, TABLES)
    a, b, c = cluster.node("a"), cluster.node("b"), cluster.node("c", 2)
    app = a.app()
    app.thread()
    app.begin_turn(app.thread(), say("x", hold="never"))
    for node, action in ((b, "start"), (b, "drain"), (c, "start")):
        assert node.run("daemon", action).returncode == 0
    os.kill(c.daemon()["pid"], signal.SIGKILL)

    def nodes():
        return json.loads(onlooker.run("nodes", "--json").stdout)["nodes"]

    until(lambda: [each["state"] for each in nodes()] == ["up", "draining", "lost"])
    first = nodes()[0]
    assert {"name": "a", "version": __version__, "threads": 2, "turns": 1}.items() <= first.items()
    assert 0 < first["lease_left_seconds"] <= 10
    query(cluster.url, "UPDATE moorage_nodes SET name = $1 WHERE name = 'c'", "c\x1b[2J\nd")
    lines = onlooker.run("nodes").stdout.splitlines()
    assert len(lines) == 4 and lines[3].split()[:2] == ["c\\x1b[2J\\nd", "lost"]
    assert not (onlooker.home / "daemon.lock").exists()

    shown = [a.run("ps").stdout, a.run("ps", "--json").stdout, a.run("doctor").stdout, str(app.call("config/read"))]
    shown += [str(app.call("config/read", includeLayers=True)), (a.home / "daemon.log").read_text()]
    assert "Daemon: node a, pid" in shown[0] and json.loads(shown[1])["daemon"]["node"] == "a"
    assert "ok       store: Postgres" in shown[2] and "nodes running: 2" in shown[2]
    assert PASSWORD not in str([shown, [each.cmdline() for each in a.processes()]])


def test_nodes_talk_through_a_database_whose_encoding_is_not_utf_8(cluster, postgres):
    cluster.url = postgres.new_database("TEMPLATE template0 ENCODING 'LATIN1'")
    here, there = cluster.node("é").app(), cluster.node("b").app()
    thread = here.thread()
    there.call("thread/resume", threadId=thread)
    there.turn(thread, say("🦀", "\0語"))
    assert "".join(each["delta"] for each in there.all("item/agentMessage/delta")) == "🦀\0語"
    assert "Choose a node_name" in cluster.node("語").run("daemon", "start").stderr


@pytest.mark.parametrize("fault", ["asyncpg", "password", "database", "down", "port", "slash", "scheme", "toml"])
def test_a_first_mistake_is_named_on_every_path_without_the_password(world, postgres, source, fault):
    good, env = postgres.url("postgres"), {}
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url, words = {
            "asyncpg": (good, 'pip install ".[postgres]"'),
            "password": (good.replace(PASSWORD, f"{PASSWORD}-2"), "Check the user, and the password"),
            "database": (postgres.url("absent"), "Create that database"),
            "down": (good.replace(str(postgres.port), str(closed.getsockname()[1])), "Check that Postgres runs"),
            "port": (good.replace(str(postgres.port), "port"), "URL cannot be used"),
            "slash": (good.replace(PASSWORD, f"12/{PASSWORD}"), "%XX"),
            "scheme": (good.replace("://", ":/"), "postgresql://"),
            "toml": (good, "config.toml"),
        }[fault]
        if fault == "asyncpg":
            (world.outside / "asyncpg.py").write_text("raise ImportError")
            env = {"PYTHONPATH": str(world.outside)}
        world.configure(f"store = {url if fault == 'toml' else toml(url)}")
        for command in (["exec", "hi"], ["--no-daemon", "exec", "hi"], ["nodes"], ["doctor"], None):
            ended = world.run(*command or ["store", "copy", source, "configured"], env=env)
            said = ended.stdout + ended.stderr
            assert ended.returncode == 1 and words in said and "Traceback" not in said, (command, said)
            assert PASSWORD not in said
    assert PASSWORD not in (world.home / "daemon.log").read_text()


def test_prune_spares_what_another_node_has_loaded_and_says_what_postgres_keeps(cluster):
    here, there = cluster.node("a"), cluster.node("b")
    app = there.app()
    old, loaded = app.thread(), app.thread()
    for seed, thread in enumerate((loaded, old)):
        image = {"type": "image", "url": data_url(seed, 1_000_000)}
        app.end_of(app.call("turn/start", threadId=thread, input=[image])["turn"]["id"])
    history = app.history(loaded)
    app.unload(old)
    query(cluster.url, "INSERT INTO moorage_payloads VALUES ('unused', 'left by a race')")
    until(lambda: query(cluster.url, "SELECT FROM moorage_threads WHERE owner IS NULL"))

    done = here.run("threads", "prune", "--max-size", "0", "--yes")
    assert done.returncode == 0 and "1 thread is kept" in done.stdout and "VACUUM FULL" in done.stdout, done
    assert query(cluster.url, "SELECT id FROM moorage_threads") == [(loaded,)] and app.history(loaded) == history
    assert len(query(cluster.url, "SELECT digest FROM moorage_payloads")) == 1
    app.take("thread/deleted", threadId=old)
