"""`moorage web`, and who gets in through the page's door. tests/interop/web has the page itself."""

import hashlib
import hmac
import json
import socket
import time
from contextlib import closing
from http.client import HTTPConnection

from gateway_wire import Viewer, connect
from harness import is_alive, until
from msgspec.structs import replace

from moorage.daemon.http import web_tokens
from moorage.domain.settings import ClientContext
from moorage.fronts.gateway import pool
from moorage.testing import call, fake_server


def ask(world, path, body=None, **headers):
    with closing(HTTPConnection(world.daemon()["url"].removeprefix("http://"))) as connection:
        connection.request("GET" if body is None else "POST", path, body and json.dumps(body), headers)
        response = connection.getresponse()
        return response.status, response.read(), response.headers


def status_with(world, token, **headers):
    offer = {"Authorization": "", "Sec-WebSocket-Protocol": f"moorage-v1, moorage-token.{token}"}
    with connect(world, **offer, **headers) as socket:
        return socket.status


def sha256(text):
    return hashlib.sha256(text.encode()).hexdigest()


def test_a_code_buys_one_token_which_lasts_as_long_as_the_daemon_keeps_its_port(world):
    world.configure(top="daemon_idle_timeout_sec = 0.2")
    opened = world.root / "opened"
    url = world.run("web", env={"BROWSER": f"sh -c 'echo \"$0\" > {opened}'"}).stdout.strip()
    first, forwarder = world.daemon(), world.home / "web-link.html"
    base, code = url.split("/#code=")
    assert base == first["url"]
    assert until(lambda: opened.exists() and opened.read_text().strip()) == forwarder.as_uri()
    assert url in forwarder.read_text() and forwarder.stat().st_mode & 0o777 == 0o600

    status, _, headers = ask(world, "/")
    assert status == 200 and headers["Content-Security-Policy"].startswith("default-src 'none'")
    assert ask(world, "/static/main.js")[2]["Content-Type"].startswith("text/javascript")
    assert ask(world, "/static/../pool.py")[0] == 404
    assert ask(world, "/", Host="rebound.test")[0] == 403
    assert ask(world, "/page/token", {"code": code}, Origin="http://127.0.0.1:1")[0] == 403
    for wrong in ({"code": "0"}, {"code": 1}, [code], {"code": code, "more": "x" * 2000}):
        assert ask(world, "/page/token", wrong)[0] == 401
    time.sleep(0.5)  # idle for longer than the daemon would stay, were the link not waiting
    assert is_alive(first["pid"])
    world.run("daemon", "start")
    token = json.loads(ask(world, "/page/token", {"code": code})[1])["token"]
    assert ask(world, "/page/token", {"code": code})[0] == 401
    assert [status_with(world, each) for each in (token, code, sha256(token), "")] == [101, 401, 401, 401]
    assert status_with(world, token, Origin="http://127.0.0.1:1") == 403
    assert ask(world, "/status", Authorization=f"Bearer {token}")[0] == 401
    assert token not in (world.home / "pages.json").read_text()

    world.kill_daemon()
    world.run("daemon", "start")
    port = int(base.rpartition(":")[2])
    proof = json.loads(ask(world, "/page/proof", {"id": sha256(sha256(token)), "nonce": "n"})[1])["proof"]
    assert proof == hmac.new(sha256(token).encode(), f"{port} n".encode(), "sha256").hexdigest()
    assert (world.daemon()["url"], status_with(world, token)) == (base, 101)

    world.run("daemon", "stop")
    with socket.create_server(("127.0.0.1", port)):
        world.run("daemon", "start")
    assert world.daemon()["url"] != base and status_with(world, token) == 401
    assert "without --no-daemon" in world.run("web", "--no-daemon").stderr


def test_codes_and_issuerexpire_and_a_damaged_file_is_no_obstacle(tmp_path, monkeypatch):
    (tmp_path / web_tokens.FILE).write_bytes(b'{"port": \xff')
    now, client, issuer = time.time(), ClientContext(cwd="/lent", env={}), web_tokens.WebTokens(tmp_path)
    issuer.settle_on(5000)
    late, (token, _) = issuer.issue_code(client), issuer.redeem(issuer.issue_code(client))
    absent = ClientContext(cwd="/", env={}, is_absent=True)
    assert issuer.client_for(token, absent) == client
    assert web_tokens.WebTokens(tmp_path).client_for(token, absent) == replace(absent, cwd="/lent")
    monkeypatch.setattr(time, "time", lambda: now + web_tokens.CODE_SECONDS + 60)
    assert not issuer.has_unused_code and issuer.redeem(late) is None and issuer.wanted_port == 5000
    monkeypatch.setattr(time, "time", lambda: now + web_tokens.TOKEN_SECONDS + 60)
    assert issuer.client_for(token, absent) is None and issuer.wanted_port == 0


def test_a_link_outlives_its_daemon_with_all_of_its_options_or_not_at_all(tmp_path):
    issuer, absent = web_tokens.WebTokens(tmp_path), ClientContext(cwd="/", env={"CODEX_HOME": "/x"}, is_absent=True)
    issuer.settle_on(5000)

    def after_a_restart(client):
        token, _ = issuer.redeem(issuer.issue_code(client))
        assert issuer.client_for(token, absent) == client
        assert "hush" not in (tmp_path / web_tokens.FILE).read_text()
        return web_tokens.WebTokens(tmp_path).client_for(token, absent)

    options = (
        ("sandbox_mode", "read-only"),
        ("features.shell_tool", False),
        ("mcp_servers", {"one": {"disabled_tools": ["write"]}}),
    )
    client = ClientContext(cwd="/a", env={"HOME": "/me", "KEY": "hush"}, umask=0o77, profile="p", overrides=options)
    assert after_a_restart(replace(client, overrides=(("mcp_servers.one", {"env": {"K": "hush"}}),))) is None
    assert web_tokens.WebTokens(tmp_path).wanted_port == 5000
    assert after_a_restart(replace(client, cwd="/\udcff")) is None
    assert after_a_restart(client) == replace(client, env={"HOME": "/me"}, is_absent=True)


def test_a_viewer_sees_who_holds_a_server_reads_its_log_and_restarts_it(world):
    world.configure(one=fake_server())
    viewer = Viewer(world)
    thread = viewer.create(title="Mine")
    viewer.run(thread, call("mcp__one__read"))
    (server,) = viewer.call("pool.status", history=True)["servers"]
    assert [(each["session_id"], each["title"]) for each in server["holders"]] == [(thread, "Mine")]
    assert [size for _, size in server["memory_history"]] == [server["memory_bytes"]] * bool(server["memory_bytes"])
    assert viewer.call("pool.restart", server="one") == {"restarted": 1}
    until(lambda: f"process {server['pid']} has ended" in viewer.call("pool.log", server="one")["text"])
    (world.home / "logs" / "long.log.1").write_text("older\n" * 20000)
    (world.home / "logs" / "long.log").write_text("newer\n")
    text = viewer.call("pool.log", server="long")["text"]
    assert text.startswith("older\n") and text.endswith("older\nnewer\n") and len(text) <= pool.LOG_BYTES
    assert viewer.call("pool.log", server="../daemon") == {"text": ""}


def test_memory_is_remembered_for_an_hour_and_only_of_what_runs():
    history = pool.MemoryHistory()
    for now in range(2 * pool.HISTORY_SECONDS):
        history.note({1: now, 2: 5} if now < 100 else {1: now}, now)
    assert len(history.of(1)) == pool.HISTORY_SECONDS // pool.SAMPLE_SECONDS and history.of(2) == []
