"""Running out of memory is reported as that, and the daemon goes on."""

import asyncio
import errno
import json
import resource
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager, suppress

import psutil
import pytest
from acp_editor import Editor
from chaos.disk import UNSHARE, can_mount
from gateway_wire import Viewer
from harness import PATIENCE, TRUSTED, App, RefusedError, outputs, until, wrapped

from moorage.config.credentials import Login
from moorage.domain.errors import OUT_OF_MEMORY, ConfigError, ModelError, explained
from moorage.domain.provider import ProviderDefinition
from moorage.home import oom_counter
from moorage.net.http import Http
from moorage.providers.http import Endpoint
from moorage.store.sqlite.worker import Worker, connect
from moorage.testing import call, fake_server, say, script

on_linux = pytest.mark.skipif(sys.platform != "linux" or not oom_counter(), reason="it needs prlimit and /proc")
NO_ROOM_FOR_ANSWERS = """
from moorage.rpc.peer import Peer

def notify(self, method, params, notify=Peer.notify):
    if method == "item/completed" and "agentMessage" in str(params):
        raise MemoryError
    notify(self, method, params)

Peer.notify = notify
"""


@contextmanager
def little_memory(world):
    daemon = psutil.Process(world.daemon()["pid"])
    daemon.rlimit(resource.RLIMIT_AS, (daemon.memory_info().vms + (12 << 20), resource.RLIM_INFINITY))
    yield
    daemon.rlimit(resource.RLIMIT_AS, (resource.RLIM_INFINITY,) * 2)


def raised_while_handling(cause):
    error = ConfigError("Check the file.")
    error.__context__ = cause
    return error


@pytest.mark.parametrize(
    "error",
    [
        MemoryError(),
        OSError(errno.ENOMEM, "Cannot allocate memory"),
        RuntimeError("can't start new thread"),
        ImportError("_ssl.so: failed to map segment from shared object"),
        ExceptionGroup("calls", [KeyError(), MemoryError()]),
        raised_while_handling(OSError(errno.ENOMEM, "Cannot allocate memory")),
    ],
)
def test_each_form_of_it_is_named_with_a_fix(error):
    assert "ran out of memory" in explained(error) and "Free some memory" in explained(error)


def test_other_failures_keep_their_words():
    assert explained(raised_while_handling(OSError(errno.ENOENT, "No such file"))) == "Check the file."
    assert explained(RuntimeError("secret")).startswith("Internal error (RuntimeError)")


def test_a_request_that_cannot_be_sent_is_not_blamed_on_the_provider(model, monkeypatch):
    async def too_much(*_, **__):
        raise MemoryError

    async def ask():
        endpoint = Endpoint(http := Http(), ProviderDefinition(id="one", base_url=model.url), {}, Login())
        try:
            await anext(endpoint.events("/responses", [b"{}"], {}))
        finally:
            await http.close()

    monkeypatch.setattr("aiohttp.http_writer.StreamWriter.write", too_much)
    with pytest.raises(ModelError) as failure:
        asyncio.run(ask())
    assert str(failure.value) == OUT_OF_MEMORY


def test_the_store_does_not_blame_its_disk(tmp_path):
    def too_much(database):
        raise MemoryError  # as the sqlite3 module does for SQLITE_NOMEM

    async def run():
        worker = Worker(path, connect(path), writes=True)
        outcomes = await asyncio.gather(worker.run(too_much), worker.run(lambda _: 7), return_exceptions=True)
        await worker.close()
        return outcomes

    with closing(sqlite3.connect(path := tmp_path / "threads.db")):
        failure, other = asyncio.run(run())
    assert str(failure).endswith(OUT_OF_MEMORY) and other == 7


@on_linux
@pytest.mark.cold_start  # a forked daemon has spare heaps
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


@on_linux
@pytest.mark.cold_start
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
        with suppress(OSError):  # it is closed before all is sent
            viewer.begin("prompt.submit", text=large[0]["content"])
        until(lambda: "a WebSocket is closed: out of memory" in (world.home / "daemon.log").read_text())


def test_a_turn_whose_answer_cannot_be_shown_is_no_success(world):
    (world.outside / "sitecustomize.py").write_text(NO_ROOM_FOR_ANSWERS)
    result = world.run("exec", "--no-daemon", script(say("Lost")), env={"PYTHONPATH": str(world.outside)})
    assert result.returncode == 1 and "could not be shown: moorage ran out of memory" in result.stderr


@on_linux
def test_encoding_what_does_not_fit_is_no_crash():
    code = """
import psutil, resource
from moorage.wire.codec import encode
text = "x" * 50_000_000
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + (8 << 20), -1))
assert encode(["fits"]) == b'["fits"]'
encode([text])
"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).stderr.endswith(b"MemoryError\n")


@on_linux
@pytest.mark.skipif(not can_mount(), reason="it needs a mount namespace")
def test_a_command_or_server_that_the_kernel_has_killed_is_told_from_any_other(world):
    """A file of the test's stands in for the kernel's count."""
    (counter := world.outside / "counter").write_text("\noom_kill 0\n")
    counted = f"printf '\\noom_kill %s\\n' $(($(tail -c +11 {counter}) + 1)) >{counter}; kill -9 $$"
    world.configure(one=wrapped(fake_server(), counted))
    launcher = (*UNSHARE, "sh", "-c", f'mount --bind {counter} {oom_counter()} && exec "$@"', "sh")
    app = world.app("--no-daemon", launcher=launcher)
    with pytest.raises(RefusedError, match=r"signal 9 .* probably ran out of memory"):
        app.mcp("tools/call", name="read", arguments={})
    world.configure()
    app.turn(app.thread(**TRUSTED), *(call("exec_command", {"cmd": each}) for each in (counted, "kill -9 $$")))
    by_the_kernel, by_another = outputs(world.model.requests[-1])
    assert "probably ran out of memory" in by_the_kernel and "memory" not in by_another


@on_linux
def test_clients_are_told_of_a_daemon_that_the_kernel_has_killed(world):
    editor, command = Editor(world), world.start("exec", script(say("Wait", hold="forever")), stdin=subprocess.DEVNULL)
    prompt = editor.begin_prompt(editor.new(), say("Wait", hold="forever"))
    until(lambda: len(world.model.requests) == 2)
    record = world.daemon()
    (world.home / "daemon.json").write_text(json.dumps(record | {"oom_kills": record["oom_kills"] - 1}))
    world.kill_daemon()
    assert "probably ran out of memory" in editor.reply(prompt)["_meta"]["moorage/error"]
    assert command.wait(PATIENCE) == 1 and b"probably ran out of memory" in command.stderr.read()
    editor.new()
    assert "probably ran out of memory" in (world.home / "daemon.log").read_text()
