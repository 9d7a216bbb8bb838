"""An HTTP server that limits its rate."""

import time

import pytest
from harness import MODERN, RefusedError


def refuse(server, method, times, status=429, body=b"", **headers):
    """Gives the list of the moments at which that method came."""
    moments = []

    def intercept(handler, message):
        if message.get("method") != method:
            return False
        moments.append(time.monotonic())
        return len(moments) <= times and handler.answer(status, body, **headers)

    server.intercept = intercept
    return moments


@pytest.mark.parametrize(
    ("method", "options", "headers", "seconds"),
    [
        ("tools/call", {}, {"retry_after": 1}, 1),
        ("tools/call", {"versions": MODERN}, {}, 0.25),
        ("initialize", {}, {"retry_after": 0}, 0.25),
        ("notifications/initialized", {}, {"retry_after": "soon"}, 0.25),
    ],
)
def test_a_refused_request_is_sent_again_after_the_pause(world, http, method, options, headers, seconds):
    server = http(**options)
    moments = refuse(server, method, 1, **headers)
    world.configure(one={"url": server.url})
    app = world.app()
    assert app.tool(app.thread(), "write")["counter"] == 1
    assert len(moments) == 2 and moments[1] - moments[0] >= seconds


@pytest.mark.parametrize(
    ("status", "body"),
    [(429, b""), (429, {"jsonrpc": "2.0", "id": None, "error": {"code": -32000, "message": "Slow."}}), (503, b"")],
)
def test_a_pause_that_is_not_taken_is_passed_on(world, http, status, body):
    server = http()
    moments = refuse(server, "tools/call", 1, status, body, retry_after=20)
    world.configure(one={"url": server.url, "tool_timeout_sec": 30 if status == 429 else 300})
    app = world.app()
    with pytest.raises(RefusedError, match=r"\. Try again in 20 s"):
        app.tool(app.thread(), "write")
    assert len(moments) == 1


def test_a_limit_that_lasts_ends_the_call_with_its_cause(world, http):
    server = http()
    moments = refuse(server, "tools/call", 100)
    world.configure(one={"url": server.url, "tool_timeout_sec": 2})
    app = world.app()
    with pytest.raises(RefusedError, match=r"HTTP 429.*Try again later"):
        app.tool(app.thread())
    assert len(moments) in (2, 3)
