"""What every connection shares in serving requests, at sizes and moments that cannot be met cheaply from outside."""

import asyncio
import json
from types import SimpleNamespace

from moorage.rpc import peer
from moorage.rpc.mcp_server import CANCELLED, Identity, McpServer
from moorage.runtime.tasks import Tasks
from moorage.wire.jsonrpc import INTERNAL_ERROR, REPLY_TOO_LONG


class Served:
    """An MCP server with one method, and the frames that it has sent."""

    def __init__(self, method):
        self.sent, self.tasks = [], Tasks()
        channel = SimpleNamespace(send=lambda frame: self.sent.append(json.loads(frame)))
        identity = Identity(info={}, capabilities={}, instructions=None)
        self.server = McpServer(channel, identity, {"work": method}, {}, self.tasks)

    def receive(self, **frame):
        self.server.receive(json.dumps(frame).encode())


def test_an_mcp_reply_over_the_limit_becomes_an_error_and_the_connection_goes_on(monkeypatch):
    monkeypatch.setattr(peer, "MAX_REPLY_BYTES", 1000)

    async def work(request):
        return {"text": "x" * request.params["size"]}

    async def scenario():
        served = Served(work)
        for size in (1000, 1):
            served.receive(id=1, method="work", params={"size": size})
            await served.tasks.wait(5)
        return served.sent

    long, short = asyncio.run(scenario())
    assert (long["id"], long["error"]["code"], long["error"]["data"]) == (1, INTERNAL_ERROR, REPLY_TOO_LONG)
    assert short["result"] == {"text": "x"}


def test_a_cancelled_request_gets_no_reply_and_its_id_can_be_used_and_cancelled_again():
    async def scenario():
        begun = asyncio.Queue()

        async def work(_):
            begun.put_nowait(asyncio.current_task())
            await asyncio.Event().wait()

        served = Served(work)
        served.receive(id=1, method="work")
        first = await begun.get()
        served.receive(method=CANCELLED, params={"requestId": 1})
        served.receive(id=1, method="work")
        second = await begun.get()
        await asyncio.wait([first], timeout=5)
        served.receive(method=CANCELLED, params={"requestId": 1})
        await served.tasks.wait(5)
        return first.cancelled(), second.cancelled(), served.sent

    assert asyncio.run(scenario()) == (True, True, [])
