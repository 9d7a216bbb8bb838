"""Past a limit, one request is refused and everyone else carries on."""

import json
import resource
import socket
from contextlib import ExitStack, closing
from http.client import HTTPConnection

import psutil
import pytest
from gateway_wire import Viewer, connect
from harness import MODERN, PATIENCE, TRUSTED, RefusedError, is_alive, until

from moorage import home as files
from moorage.testing import fake_server, say
from moorage.wire.jsonrpc import MAX_FRAME_BYTES


def get(world, path):
    with closing(HTTPConnection(world.daemon()["url"].removeprefix("http://"), timeout=PATIENCE)) as connection:
        connection.request("GET", path)
        with connection.getresponse() as response:
            return response.status, response.read().decode()


def silent_clients(world, stack, number):
    """On the socket and on the HTTP port."""
    local = [stack.enter_context(socket.socket(socket.AF_UNIX)) for _ in range(number)]
    for sock in local:
        files.attach_socket(sock, str(world.home), listen=False)
    address = ("127.0.0.1", int(world.daemon()["url"].rpartition(":")[2]))
    return local, [stack.enter_context(socket.create_connection(address, PATIENCE)) for _ in range(number)]


def test_a_full_daemon_refuses_clients_but_not_ps_or_stop(world):
    world.configure("max_connections = 1")
    app = world.app()
    refused = world.run("app-server")
    assert refused.returncode == 1 and "limit of 1 clients" in refused.stderr and "max_connections" in refused.stderr
    with ExitStack() as stack:
        local, remote = silent_clients(world, stack, 80)
        assert b"#refused Too many" in stack.enter_context(local[0].makefile("rb")).read()
        assert remote[0].recv(1) == b""
        assert stack.enter_context(connect(world)).status == 101
        status, text = get(world, "/")
        assert status == 503 and "max_connections" in text and get(world, "/healthz")[0] == 200
        assert json.loads(world.run("ps", "--json").stdout)["daemon"]
        app.turn(app.thread(), say("Still here."))

        world.configure("max_connections = 2 # raised while it runs")
        assert world.app().thread() and get(world, "/")[0] == 200
        assert "has stopped" in world.run("daemon", "stop").stdout


def test_idle_servers_and_threads_make_way_and_busy_ones_do_not(world):
    servers = {"one": fake_server(), "light": fake_server(versions=MODERN)}
    world.configure("max_server_processes = 2\nmax_loaded_threads = 3", **servers)
    app = world.app("-c", "thread_unload_delay_secs=600")
    first, second, third = (app.thread() for _ in range(3))
    app.tool(first, "write")
    idle = app.tool(first, server="light")["pid"]
    app.tool(second, "write")
    assert not is_alive(idle)
    with pytest.raises(RefusedError, match=r"limit of 2 server processes.*raise max_server_processes"):
        app.tool(third, "write")
    assert [app.tool(each, "write")["counter"] for each in (first, second)] == [2, 2] and len(world.servers()) == 2

    with pytest.raises(RefusedError, match=r"limit of 3 loaded threads.*raise max_loaded_threads"):
        app.thread()
    app.call("thread/unsubscribe", threadId=first)
    fourth = app.thread()
    until(lambda: len(world.servers()) == 1)
    assert app.tool(fourth, "write")["counter"] == 1 and first not in app.call("thread/loaded/list")["data"]


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="it changes the limit of a running process")
def test_high_descriptors_work_and_the_last_ones_are_kept_for_work_in_hand(world):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with ExitStack() as stack:
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 4096), hard))
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, (soft, hard))
        assert world.run("daemon", "start").returncode == 0
        leaking = 'for n in $(seq 3 1100); do eval "exec $n</dev/null"; done; exec "$@"'
        app = world.app(launcher=("bash", "-c", leaking, "bash"))
        silent_clients(world, stack, 360)
        daemon = psutil.Process(world.daemon()["pid"])
        until(lambda: daemon.num_fds() > 1080)
        command = {"command": ["echo", "hi"], "sandboxPolicy": {"type": "dangerFullAccess"}}
        assert app.call("command/exec", **command)["stdout"] == "hi\n"  # the keeper starts only now

        daemon.rlimit(resource.RLIMIT_NOFILE, (daemon.num_fds() + 24, hard))  # it may still close a few
        with pytest.raises(RefusedError, match="out of file descriptors"):
            app.call("command/exec", **command)
        assert "ulimit" in world.run("app-server").stderr
        app.turn(app.thread(**TRUSTED), say("Still here."))
        assert json.loads(world.run("ps", "--json").stdout)["daemon"]
        assert "has stopped" in world.run("daemon", "stop").stdout


def test_a_request_that_is_too_long_is_refused_by_the_id_at_its_end(world):
    app = world.app()
    app.write(b'{"method":"ping","params":{"a":"%s"},"id":"long"}' % (b"x" * (MAX_FRAME_BYTES + (1 << 20))))
    with pytest.raises(RefusedError, match="limit of 64 MiB"):
        app.reply("long")
    assert app.thread()


def test_a_viewer_outlives_a_message_that_is_too_long(world):
    with closing(Viewer(world)) as viewer:
        viewer.write(b'{"id":"long","method":"ping","params":{"a":"%s"}}' % (b"x" * MAX_FRAME_BYTES))
        with pytest.raises(RefusedError, match="limit of 64 MiB"):
            viewer.reply("long")
        assert viewer.create()
