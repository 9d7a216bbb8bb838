"""The sandbox's proxy, between a client and servers of the test's own. No name is really looked up."""

import asyncio
import socket
from functools import partial

import pytest
import uvloop

from moorage.runtime.tasks import Tasks
from moorage.sandbox.network import hosts, proxy, route
from moorage.sandbox.network.connections import Listener

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi"


@pytest.fixture
def through(monkeypatch):
    """Sends bytes to the proxy, and returns its reply and all that the server received. PORT is the server's."""

    async def exchange(sent, answer=OK, after=b"\r\n\r\n", env=None, resolves=("127.0.0.2",), listed=("127.0.0.2",)):
        received, tasks = bytearray(), Tasks()

        async def serve(stream):
            received.extend(await stream.reader.readuntil(after))
            await stream.send(answer)
            stream.send_end()
            received.extend(await stream.reader.read())

        async def look_up(_):
            if not resolves:
                raise socket.gaierror
            return list(resolves)

        monkeypatch.setattr(route, "_addresses", look_up)
        server = Listener(socket.create_server(("127.0.0.2", 0)), serve, tasks)
        port = str(server.port)
        env = {name: value.replace("PORT", port) for name, value in (env or {}).items()}
        judge = partial(hosts.reachable, hosts=tuple((each, True) for each in listed), was_approved=lambda _: False)
        reach = partial(route.open_route, env=env, reachable=judge)
        front = Listener(socket.create_server(("127.0.0.1", 0)), partial(proxy.serve, reach=reach), tasks)
        reader, writer = await asyncio.open_connection("127.0.0.1", front.port)
        writer.write(sent.replace(b"PORT", port.encode()))
        reply = await reader.read()
        writer.close()
        await tasks.wait(30)
        front.close()
        server.close()
        assert not tasks
        return reply, bytes(received).replace(port.encode(), b"PORT")

    return lambda *arguments, **options: uvloop.run(exchange(*arguments, **options))


def test_a_request_goes_to_the_host_that_was_judged_and_no_second_one_follows(through):
    head = (
        b"POST http://A.test:PORT/p?q HTTP/1.1\r\nHost: b.test\r\nProxy-Authorization: x\r\nContent-Length: 4\r\n\r\n"
    )
    reply, received = through(head + b"bodyGET http://b.test/ HTTP/1.1\r\nHost: b.test\r\n\r\n", after=b"body")
    assert received == b"POST /p?q HTTP/1.1\r\nHost: a.test:PORT\r\nContent-Length: 4\r\nConnection: close\r\n\r\nbody"
    assert reply == b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\nConnection: close\r\n\r\nhi"


def test_a_tunnel_carries_bytes_untouched(through):
    reply, received = through(b"CONNECT a.test:PORT HTTP/1.0\r\n\r\n\x16\x03\xff", b"\x00\xfe", after=b"\xff")
    assert received == b"\x16\x03\xff" and reply.startswith(b"HTTP/1.1 200") and reply.endswith(b"\r\n\r\n\x00\xfe")


@pytest.mark.parametrize("env", [{}, {"HTTP_PROXY": "http://127.0.0.2:PORT"}])
def test_a_name_of_an_unlisted_private_address_is_refused(through, env):
    reply, received = through(b"GET http://a.test:PORT/ HTTP/1.0\r\n\r\n", env=env, listed=())
    assert reply.startswith(b"HTTP/1.1 403") and b"a.test was refused: it resolves to 127.0.0.2" in reply
    assert not received


@pytest.mark.parametrize("line", [b"GET http://a.test/x", b"CONNECT a.test:443"])
def test_the_users_own_proxy_is_used_with_its_login(through, line):
    env = {"ALL_PROXY": "http://me:p%40ss@127.0.0.2:PORT"}
    reply, received = through(line + b" HTTP/1.1\r\nHost: a.test\r\n\r\n", env=env, resolves=())
    assert received.startswith(line + b" HTTP/1.1") and b"Proxy-Authorization: Basic bWU6cEBzcw==" in received
    assert reply.startswith(b"HTTP/1.1 200") and reply.endswith(b"hi")


def test_a_refusal_of_the_users_proxy_is_no_tunnel(through):
    env, no = {"HTTPS_PROXY": "http://me:secret@127.0.0.2:PORT"}, b"HTTP/1.1 407 No\r\nContent-Length: 0\r\n\r\n"
    reply, _ = through(b"CONNECT a.test:443 HTTP/1.0\r\n\r\n", no, env=env)
    assert reply.startswith(b"HTTP/1.1 502") and b"answered 407" in reply and b"secret" not in reply


def test_an_answer_that_is_cut_short_stays_so(through):
    cut = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n"
    reply, _ = through(b"GET http://a.test:PORT/ HTTP/1.1\r\nHost: a.test\r\n\r\n", cut)
    assert reply.endswith(b"2\r\nhi\r\n")


@pytest.mark.parametrize("line", [b"GET /", b"GET https://a.test/", b"CONNECT a.test", b"GET http://a:99999/", b"\x05"])
def test_what_is_no_request_to_a_proxy_is_explained(through, line):
    reply, received = through(line + b" HTTP/1.0\r\n\r\n")
    assert reply.startswith(b"HTTP/1.1 400") and b"CONNECT host:port" in reply and not received
