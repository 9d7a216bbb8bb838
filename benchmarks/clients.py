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


class Frame(msgspec.Struct):
    id: int | str | None = None
    method: str | None = None
    params: Json | None = None
    result: msgspec.Raw = msgspec.Raw()
    error: Json | None = None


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
        self._replies: dict[int, asyncio.Future[Frame]] = {}
        self._expected: defaultdict[str, list[tuple[Json, asyncio.Future[Json]]]] = defaultdict(list)
        self.reading = asyncio.create_task(self._read(frames))

    async def notify(self, method: str) -> None:
        await self._write(json.dumps({"jsonrpc": "2.0", "method": method}))

    async def call(self, method: str, /, **params: object) -> Json:
        frame = await self.ask(method, **params)
        assert frame.result, f"{method}: {frame.error}"
        return msgspec.json.decode(frame.result)

    async def ask(self, method: str, /, **params: object) -> Frame:
        return await self.send(method, json.dumps(params))

    async def send(self, method: str, params: str) -> Frame:
        """Takes the params as JSON, and gives the reply with its result undecoded."""
        number = next(_serial)
        reply = self._replies[number] = asyncio.get_running_loop().create_future()
        await self._write(f'{{"jsonrpc":"2.0","id":{number},"method":"{method}","params":{params}}}')
        async with asyncio.timeout(PATIENCE):
            return await reply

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
                arrival, frame = time.perf_counter(), msgspec.json.decode(text, type=Frame)
                if frame.method:
                    self.hear(frame.method, frame.params or {})
                elif not (reply := self._replies.pop(frame.id)).done():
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
        await self.prompt(thread, script(*steps))

    async def prompt(self, thread: str, text: str) -> None:
        end = self.expect("turn/completed", threadId=thread)
        await self.call("turn/start", threadId=thread, input=[{"type": "text", "text": text}])
        async with asyncio.timeout(PATIENCE):
            turn = (await end)["turn"]
        assert turn["status"] == "completed", turn

    async def tool(self, thread: str, server: str, tool: str, arguments: Json) -> Json:
        result = await self.call("mcpServer/tool/call", threadId=thread, server=server, tool=tool, arguments=arguments)
        assert not result.get("isError"), result
        return result


class Editor(Client):
    """A client of moorage's ACP."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.updates = Counter[str]()

    def hear(self, method: str, params: Json) -> None:
        if method == "session/update":
            self.updates[params["update"]["sessionUpdate"]] += 1
        super().hear(method, params)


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
