"""Reloading, restarting, server logs and metrics."""

import urllib.error
import urllib.request

import pytest
from harness import TRUSTED, RefusedError, is_alive, outputs, tool_names, until, wrapped
from prometheus_client.parser import text_string_to_metric_families

from moorage.pool.server.log import BYTES_PER_SECOND, FILE_BYTES, ServerLog
from moorage.testing import call, fake_server, say


def test_a_reload_lets_a_call_finish_and_then_uses_the_new_entry(world):
    world.configure(one=fake_server(log=world.log), gone=fake_server(), same=fake_server())
    app = world.app()
    thread, done = app.thread(), world.root / "done"
    gone, same = app.tool(thread, server="gone")["pid"], app.tool(thread, "write", "same")["pid"]
    waiting = app.begin_tool(thread, "wait", path=str(done))
    old = until(lambda: world.received("tools/call"))[0]["pid"]
    world.configure(one=fake_server(name="new"), added=fake_server(), same=fake_server() | {"disabled_tools": ["ask"]})
    assert app.call("config/mcpServer/reload") == {}
    assert app.tool(thread)["pid"] != old and is_alive(old)
    done.touch()
    assert app.reply(waiting)["structuredContent"]["pid"] == old
    until(lambda: not is_alive(old) and not is_alive(gone))
    assert app.tool(thread, server="same")["pid"] == same
    app.turn(thread, say("hi"))
    names = tool_names(world.model.requests[-1])
    assert "mcp__added__read" in names and not {"mcp__gone__read", "mcp__same__ask"} & set(names)


def test_a_running_turn_keeps_its_tools_through_a_reload(world):
    world.configure(one=fake_server(log=world.log))
    app = world.app()
    thread, done = app.thread(), world.root / "done"
    turn = app.begin_turn(thread, call("mcp__one__wait", {"path": str(done)}), call("mcp__one__read"), say("done"))
    until(lambda: world.received("tools/call"))
    world.configure()
    app.call("config/mcpServer/reload")
    done.touch()
    app.end_of(turn)
    assert [item["status"] for item in app.items("mcpToolCall")] == ["completed"] * 2
    until(lambda: not world.servers())


def test_a_reload_of_a_broken_file_changes_nothing(world):
    world.configure(one=fake_server())
    app = world.app()
    pid = app.tool(thread := app.thread())["pid"]
    (world.home / "config.toml").write_text("[broken")
    with pytest.raises(RefusedError, match="not valid TOML"):
        app.call("config/mcpServer/reload")
    assert app.tool(thread)["pid"] == pid


def test_a_restart_lets_a_call_finish_holds_new_ones_and_tells_the_model(world):
    world.configure(one=fake_server(log=world.log))
    app = world.app()
    thread, done = app.thread(**TRUSTED), world.root / "done"
    old = app.tool(thread, "write")["pid"]
    waiting = app.begin_tool(thread, "wait", path=str(done))
    until(lambda: len(world.received("tools/call")) == 2)
    assert app.call("moorage/mcp/restart", server="one") == {"restarted": 1}
    later = app.begin_tool(thread)
    assert [row["state"] for row in app.servers() if row["pid"] == old] == ["draining"]
    done.touch()
    assert app.reply(waiting)["structuredContent"]["pid"] == old != app.reply(later)["structuredContent"]["pid"]
    app.turn(thread, call("mcp__one__read"), say("done"))
    assert "is gone" in outputs(world.model.requests[-1])[0]


def test_a_restart_forgets_the_backoff_so_the_next_turn_has_the_mended_server(world):
    mended = world.root / "mended"
    world.configure(one=wrapped(fake_server(), f'test -e {mended} && exec "$@"'))
    app = world.app()
    app.turn(thread := app.thread(), say("hi"))
    assert "mcp__one__read" not in tool_names(world.model.requests[-1])
    mended.touch()
    app.call("moorage/mcp/restart", server="one")
    app.turn(thread, say("hi"))
    assert "mcp__one__read" in tool_names(world.model.requests[-1]) and app.servers()[0]["last_error"] is None


def test_a_failure_names_the_log_which_has_its_output_without_secrets(world):
    server = wrapped(fake_server(), 'echo banner; echo "key is $API_KEY" >&2; printf "missing API key" >&2; exit 1')
    server["env"]["API_KEY"] = "hunter2-hunter2"
    world.configure(one=server)
    app, log = world.app(), world.home / "logs" / "one.log"
    with pytest.raises(RefusedError, match=f"log: {log}"):
        app.tool(app.thread())
    until(lambda: "stderr] missing API key" in log.read_text())
    assert "stdout] banner" in log.read_text() and "key is ***" in log.read_text()
    assert log.stat().st_mode & 0o777 == 0o600


def test_a_log_is_rotated_and_a_flood_is_left_out(tmp_path):
    path = tmp_path / "logs" / "one.log"
    for _ in range(3 * FILE_BYTES // BYTES_PER_SECOND):
        ServerLog(str(path), list).write("stderr", ["x" * 1000] * 1000)
    assert sorted(each.name for each in path.parent.iterdir()) == ["one.log", "one.log.1"]
    assert all(each.stat().st_size <= FILE_BYTES for each in path.parent.iterdir())


def test_metrics_need_the_token_and_count_what_happened(world):
    gate = world.root / "gate"
    world.configure(one=fake_server(wait_for=gate))
    app = world.app()
    turn = app.begin_turn(thread := app.thread(), call("mcp__one__read"), say("done"))
    app.take("warning")
    gate.touch()
    app.end_of(turn)
    app.turn(thread, say("again"))
    daemon = world.daemon()
    fetch = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
    with pytest.raises(urllib.error.HTTPError, match="401"):
        fetch(daemon["url"] + "/metrics")
    asked = urllib.request.Request(daemon["url"] + "/metrics", headers={"Authorization": f"Bearer {daemon['token']}"})
    samples = [
        sample for family in text_string_to_metric_families(fetch(asked).read().decode()) for sample in family.samples
    ]

    def value(name, **labels):
        return sum(
            each.value for each in samples if each.name == f"moorage_{name}" and labels.items() <= each.labels.items()
        )

    assert value("mcp_start_duration_seconds_count", server="one", outcome="ok") == 1
    assert value("mcp_call_duration_seconds_bucket", method="tools/call", outcome="ok", le="+Inf") == 1
    assert [value("mcp_tools_list_duration_seconds_count", cache=cache) for cache in ("miss", "hit")] == [1, 1]
    assert value("mcp_tools_fetch_duration_seconds_count") == 2
    assert value("mcp_processes") == value("mcp_leases") == value("threads_loaded") == 1
    assert value("turns_total", outcome="completed") == 2
    assert (
        value("tokens_total", kind="output")
        == app.all("thread/tokenUsage/updated")[-1]["tokenUsage"]["total"]["outputTokens"]
        > 0
    )
