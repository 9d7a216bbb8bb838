"""Bare JSON-RPC clients, so that little of what is timed is their own work."""

import asyncio
import json
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterable, Awaitable, Callable
from itertools import count
from pathlib import Path
from typing import Any

import msgspec
from model import Step, script

PATIENCE = 300
IDENTITY = {"name": "benchmark", "version": "1"}

Json = dict[str, Any]
_serial = count()


class Client:
    def __init__(
        self,
        frames: AsyncIterable[str | bytes],
        write: Callable[[str], Awaitable[None]],
        close: Callable[[], Awaitable[object]],
    ) -> None:
        self._write, self.close = write, close
        self.last_arrival = 0.0
        """Of a reply, before it was decoded."""
        self._replies: dict[int, asyncio.Future[Json]] = {}
        self._expected: defaultdict[str, list[tuple[Json, asyncio.Future[Json]]]] = defaultdict(list)
        self._reader = asyncio.create_task(self._read(frames))

    async def notify(self, method: str) -> None:
        await self._write(json.dumps({"jsonrpc": "2.0", "method": method}))

    async def call(self, method: str, /, **params: object) -> Json:
        number = next(_serial)
        reply = self._replies[number] = asyncio.get_running_loop().create_future()
        await self._write(json.dumps({"jsonrpc": "2.0", "id": number, "method": method, "params": params}))
        async with asyncio.timeout(PATIENCE):
            frame = await reply
        assert "result" in frame, f"{method}: {frame}"
        return frame["result"]

    def expect(self, method: str, /, **fields: object) -> Awaitable[Json]:
        """The parameters of the next such notification from now on."""
        arrival = asyncio.get_running_loop().create_future()
        self._expected[method].append((fields, arrival))
        return arrival

    def hear(self, method: str, params: Json) -> None:
        for entry in [each for each in self._expected[method] if each[0].items() <= params.items()]:
            self._expected[method].remove(entry)
            if not entry[1].done():
                entry[1].set_result(params)

    async def _read(self, frames: AsyncIterable[str | bytes]) -> None:
        try:
            async for text in frames:
                arrival, frame = time.perf_counter(), msgspec.json.decode(text)
                if "method" in frame:
                    self.hear(frame["method"], frame.get("params") or {})
                elif not (reply := self._replies.pop(frame["id"])).done():
                    self.last_arrival = arrival
                    reply.set_result(frame)
        finally:
            for waiting in [*self._replies.values(), *(each for some in self._expected.values() for _, each in some)]:
                if not waiting.done():
                    waiting.set_exception(EOFError("the connection closed"))


class App(Client):
    """A client of the app-server, which both hosts have."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.completed = Counter[str]()
        """How many items of each type have succeeded."""

    def hear(self, method: str, params: Json) -> None:
        if method == "item/completed" and params["item"].get("status", "completed") == "completed":
            self.completed[params["item"]["type"]] += 1
        super().hear(method, params)

    async def thread(self, cwd: Path, **params: object) -> str:
        return (await self.call("thread/start", cwd=str(cwd), **params))["thread"]["id"]

    async def turn(self, thread: str, *steps: Step) -> None:
        end = self.expect("turn/completed", threadId=thread)
        await self.call("turn/start", threadId=thread, input=[{"type": "text", "text": script(*steps)}])
        async with asyncio.timeout(PATIENCE):
            turn = (await end)["turn"]
        assert turn["status"] == "completed", turn

    async def tool(self, thread: str, server: str, tool: str, arguments: Json) -> Json:
        result = await self.call("mcpServer/tool/call", threadId=thread, server=server, tool=tool, arguments=arguments)
        assert not result.get("isError"), result
        return result


class Viewer(Client):
    """A client of moorage's gateway."""

    async def session(self, cwd: Path) -> str:
        return (await self.call("session.create", request_id=str(next(_serial)), cwd=str(cwd)))["session_id"]

    async def turn(self, session: str, *steps: Step) -> None:
        end = self.expect("event", type="message.complete", session_id=session)
        await self.call("prompt.submit", session_id=session, input_id=str(next(_serial)), text=script(*steps))
        async with asyncio.timeout(PATIENCE):
            payload = (await end)["payload"]
        assert payload["outcome"] == "completed", payload
