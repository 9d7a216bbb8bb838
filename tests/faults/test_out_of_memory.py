"""Running out of memory is reported as that, and the daemon goes on."""

import asyncio
import errno
import json
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from acp_editor import Editor
from chaos.disk import UNSHARE, can_mount
from harness import PATIENCE, TRUSTED, RefusedError, outputs, until, wrapped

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
