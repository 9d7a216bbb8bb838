"""A cluster whose nodes reach Postgres through a real PgBouncer, which pools by session."""

import os
import shutil
import socket
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
from harness import until
from interop.cluster import Cluster
from interop.postgres import PASSWORD

from moorage.testing import say

UNPACKED = Path(__file__).parents[2] / ".interop" / "pgbouncer" / "usr"
SETTINGS = """\
[databases]
* = host=127.0.0.1 port={postgres}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
pool_mode = session
auth_type = scram-sha-256
auth_file = users
"""


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture
def pgbouncer(tmp_path_factory, postgres):
    """Its port."""
    program = shutil.which("pgbouncer") or shutil.which("pgbouncer", path=UNPACKED / "sbin")
    assert program, "PgBouncer is not installed. Run `make .interop/.pgbouncer`."
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    folder = tmp_path_factory.mktemp("pgbouncer")
    (folder / "settings.ini").write_text(SETTINGS.format(postgres=postgres.port, port=port))
    (folder / "users").write_text(f'"moorage" "{PASSWORD}"\n')
    for path in (folder, *folder.iterdir()):
        path.chmod(0o755)
    as_nobody = ["--user", "nobody"] if os.geteuid() == 0 else []  # it refuses to run as root
    env = {"LD_LIBRARY_PATH": os.pathsep.join(map(str, UNPACKED.glob("lib/*-linux-*")))}
    with subprocess.Popen([program, *as_nobody, "settings.ini"], cwd=folder, env=env) as process:
        try:
            until(lambda: process.poll() is not None or is_listening(port))
            assert process.poll() is None
            yield port
        finally:
            process.kill()


@pytest.fixture
def cluster(tmp_path, model, postgres, pgbouncer):
    url = postgres.new_database().replace(f":{postgres.port}/", f":{pgbouncer}/")
    with closing(Cluster(tmp_path.resolve(), model, url)) as cluster:
        yield cluster


def test_nodes_pass_turns_and_news_to_each_other_and_take_over(cluster):
    a, b = cluster.node("a"), cluster.node("b")
    here, there = a.app(), b.app()
    thread = here.thread()
    here.turn(thread, say("first"))
    there.call("thread/resume", threadId=thread)
    turn = there.begin_turn(thread, say("so far", hold="rest"))
    assert there.take("item/agentMessage/delta", turnId=turn)["params"]["delta"] == "so far"
    cluster.model.release("rest")
    assert there.end_of(turn) == here.end_of(turn) and cluster.owner(thread) == "a"
    for node in (a, b):
        assert "the other nodes" not in (node.home / "daemon.log").read_text()

    assert a.run("daemon", "stop").returncode == 0
    until(lambda: cluster.owner(thread) == "b")
    there.turn(thread, say("third"))
    assert [each["status"] for each in there.history(thread)] == ["completed"] * 3
