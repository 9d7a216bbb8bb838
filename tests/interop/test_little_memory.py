"""A daemon under a real limit on memory. Where that runs out is up to the system's allocator."""

import json
import resource
import sys
from contextlib import contextmanager, suppress

import psutil
import pytest
from acp_editor import Editor
from gateway_wire import Viewer
from harness import App, RefusedError, until

from moorage.testing import call, fake_server, say

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it needs prlimit")


@contextmanager
def little_memory(world):
    daemon = psutil.Process(world.daemon()["pid"])
    daemon.rlimit(resource.RLIMIT_AS, (daemon.memory_info().vms + (12 << 20), resource.RLIM_INFINITY))
    yield
    daemon.rlimit(resource.RLIMIT_AS, (resource.RLIM_INFINITY,) * 2)


def test_every_front_is_told_and_the_daemon_goes_on(world, monkeypatch):
    app, editor, viewer = world.app(), Editor(world), Viewer(world)
    world._apps.append(agent := App(world.start("mcp-server")))
    agent.call("initialize", protocolVersion="2025-11-25", capabilities={}, clientInfo={"name": "t", "version": "1"})
    thread, session, watched, pid = app.thread(), editor.new(), viewer.create(), world.daemon()["pid"]
    app.turn(thread, say("So that all is loaded."))
    with monkeypatch.context() as patch, little_memory(world):
        patch.setattr("moorage.testing.model.next_step", lambda _: ("", say("x" * 20_000_000)))
        assert "ran out of memory" in app.end_of(app.begin_turn(thread))["error"]["message"]
        assert "ran out of memory" in editor.reply(editor.begin_text(session, "Go"))["_meta"]["moorage/error"]
        admission = viewer.submit(watched)["admission_id"]
        assert "ran out of memory" in json.dumps(viewer.event("message.complete", admission_id=admission))
        result = agent.call("tools/call", name="codex", arguments={"prompt": "Go"})
        assert result["isError"] and "ran out of memory" in json.dumps(result)
        result = world.run("exec", "Go")
        assert result.returncode == 1 and "ran out of memory" in result.stderr
    assert len(world.model.requests) == 6
    app.turn(thread, say("There is room again."))
    assert world.daemon()["pid"] == pid


def test_a_message_that_does_not_fit_fails_its_own_request(world, http):
    world.configure(one=fake_server(), remote={"url": http().url})
    app, viewer = world.app(), Viewer(world)
    thread, large = app.thread(), [{"role": "user", "content": "x" * 20_000_000}]
    app.turn(thread, call("mcp__one__read"), call("mcp__remote__read"), say("So that all is loaded."))
    with little_memory(world):
        with pytest.raises(RefusedError, match="ran out of memory"):
            app.call("thread/inject_items", threadId=thread, items=large)
        for server in ("one", "remote"):
            with pytest.raises(RefusedError, match="ran out of memory"):
                app.tool(thread, "reply", server, before='{"content":[],"more":"', size=20_000_000, after='"}')
            assert app.tool(thread, "read", server)["pid"]
        logged = len((world.home / "daemon.log").read_text())
        with suppress(OSError):  # it is closed before all is sent
            viewer.begin("prompt.submit", text=large[0]["content"])
        until(lambda: "out of memory" in (world.home / "daemon.log").read_text()[logged:])  # wherever it runs out
    assert app.tool(thread, "read")["pid"]
