"""Work that could stall the daemon. Each case sets itself up, and gives the part during which a bystander is timed."""

import json
import sys
from collections.abc import Awaitable, Callable
from functools import partial

from clients import Client, Json
from model import Step, script
from world import SANDBOXED, World, heavy_server

Work = Callable[[], Awaitable[str]]
"""Does the work, checks it, and says how it ended."""
Case = Callable[[World, int], Awaitable[Work]]
"""Takes the size of a message in bytes. The cases without one scale their own size by it."""

USUAL_BYTES = 60_000_000
_PATCHED_BYTES = 28_000_000
_SPILL_FILES = 15_000
_SPILL_FOLDERS = 150
_PRINTED_BYTES = 600_000_000
_SERVED = "served"
_HEAVY = "HEAVY"


async def _use_server(world: World, transport: str) -> None:
    entry = heavy_server()
    if transport != "stdio":
        process = await world.start(sys.executable, *entry["args"], "http")
        entry = {"url": f"{(await process.stdout.readline()).decode().strip()}/{transport}"}
    world.configure({"heavy": entry})


async def _hub(world: World, way: str) -> Client:
    return await (world.http_agent("heavy") if way == "hub over HTTP" else world.mcp_client("hub", "heavy"))


async def _result(tool: str, transport: str, way: str, world: World, size: int) -> Work:
    await _use_server(world, transport)
    arguments = {"size": size * 11 // 12 if tool == "rows" else size}
    if way == "thread":
        return await _result_in_a_thread(world, {"tool": f"heavy__{tool}", "arguments": arguments})
    if way == "app-server":
        client = await world.app()
        params = {"threadId": await client.thread(world.workspace), "server": "heavy", "tool": tool}
        call = partial(client.ask, "mcpServer/tool/call", **params)
    else:
        call = partial((await _hub(world, way)).ask, "tools/call", name=tool)
    await call(arguments={"size": 10_000})

    async def work() -> str:
        assert len((await call(arguments=arguments)).result) > arguments["size"] * 0.9
        return _SERVED

    return work


async def _result_in_a_thread(world: World, step: Step) -> Work:
    """The turn comes through the MCP server, and each of the other fronts has a viewer on it."""
    agent, app = await world.mcp_client("mcp-server"), await world.app()
    first = {"prompt": script(step | {"arguments": {"size": 10_000}})}
    thread = (await agent.call("tools/call", name="codex", arguments=first))["structuredContent"]["threadId"]
    editor, viewer = await world.editor(), await world.viewer()
    await app.call("thread/resume", threadId=thread)
    await editor.call("session/load", sessionId=thread, cwd=str(world.workspace), mcpServers=[])
    await viewer.call("session.resume", session_id=thread)

    async def work() -> str:
        ends = [app.expect("turn/completed"), viewer.expect("event", type="message.complete")]
        await agent.call("tools/call", name="codex-reply", arguments={"threadId": thread, "prompt": script(step)})
        for end in ends:
            await end
        await editor.call("session/list")  # its reply follows all that the editor is sent
        assert app.completed["mcpToolCall"] == 1
        return _SERVED

    return work


async def _request(front: str, method: str, params: Json, world: World, size: int) -> Work:
    await _use_server(world, "stdio")
    if front == "app-server":
        client = await world.app()
        params = params | {"threadId": await client.thread(world.workspace)}
    elif front.startswith("hub"):
        client = await _hub(world, front)
    else:
        await world.app()
        opening = {"ACP": world.editor, "gateway": world.viewer, "MCP server": partial(world.mcp_client, "mcp-server")}
        client = await opening[front]()
    await client.send(method, json.dumps(params).replace(f'"{_HEAVY}"', "[]"))
    text = json.dumps(params).replace(f'"{_HEAVY}"', "[" + '{"a":1},' * (size // 8) + "{}]")

    async def work() -> str:
        frame = await client.send(method, text)
        assert (await client.ask("no such method")).error, "the connection did not go on"
        if frame.error:
            return "refused: over the limit" if "limit of" in str(frame.error) else "refused: not valid"
        assert b'"isError":true' not in bytes(frame.result), bytes(frame.result)[:500]
        return _SERVED

    return work


async def _input(method: str, params: Callable[[int], Json], world: World, size: int) -> Work:
    world.model.plan = lambda _: ([{"say": "Read."}], 10)
    app = await world.app()
    await app.turn(thread := await app.thread(world.workspace))
    text = json.dumps({"threadId": thread} | params(size))

    async def work() -> str:
        frame = await app.send(method, text)
        assert not frame.error or "limit of" in str(frame.error), frame.error
        return "refused: over the limit" if frame.error else _SERVED

    return work


def _prompt(size: int) -> Json:
    return {"input": [{"type": "text", "text": "a line of text\n" * (size // 16)}]}


async def _turn(world: World, steps: list[Step], kind: str, succeeding: int) -> Work:
    app = await world.app()
    thread = await app.thread(world.workspace, **SANDBOXED)
    await app.turn(thread, {"shell": "true"})

    async def work() -> str:
        app.completed.clear()
        await app.turn(thread, *steps)
        assert app.completed[kind] == succeeding, app.completed
        return _SERVED

    return work


async def failed_hunk(world: World, size: int) -> Work:
    lines = (
        f"value_{number:08} = compute({number:08})\n" for number in range(_PATCHED_BYTES * size // USUAL_BYTES // 35)
    )
    (world.workspace / "large.py").write_text("".join(lines))
    hunk = "@@\n value_00000007 = compute(00000007)\n-value_00000008 = compute(no such line)\n+changed\n"
    patch = f"*** Begin Patch\n*** Update File: large.py\n{hunk}*** End Patch\n"
    turn = await _turn(world, [{"tool": "apply_patch", "arguments": {"input": patch}}], "fileChange", 0)

    async def work() -> str:
        await turn()
        assert "large.py" in world.model.last_output, world.model.last_output
        return "refused: no match"

    return work


async def full_spill(world: World, size: int) -> Work:
    for number in range(_SPILL_FILES * size // USUAL_BYTES):
        (folder := world.home / "spill" / f"thread-{number % _SPILL_FOLDERS}").mkdir(parents=True, exist_ok=True)
        (folder / f"{number:08x}.txt").write_bytes(b"an earlier output\n")
    return await _turn(world, [{"shell": "seq 100000"}] * 5, "commandExecution", 5)


async def flood(world: World, size: int) -> Work:
    command = f"yes 'a line of output' | head -c {_PRINTED_BYTES * size // USUAL_BYTES}"
    step = {"tool": "exec_command", "arguments": {"cmd": command, "yield_time_ms": 120_000}}
    turn = await _turn(world, [step], "commandExecution", 1)

    async def work() -> str:
        await turn()
        assert f"of {_PRINTED_BYTES * size // USUAL_BYTES} bytes" in world.model.last_output, "it was still running"
        return _SERVED

    return work


_KINDS = {
    "rows": "structured rows",
    "text": "one text",
    "blocks": "text blocks",
    "images": "images",
    "resource": "a resource",
}
_WAYS = {
    "thread": "to a thread",
    "app-server": "through the app-server",
    "hub": "through the hub",
    "hub over HTTP": "through the hub over HTTP",
}
_TRANSPORTS = {"stdio": "", "json": " in an HTTP body", "events": " in an HTTP stream"}
_COUNT = {"name": "count", "arguments": {"rows": _HEAVY}}
_REQUESTS = [
    ("app-server", "a known field", "turn/start", {"input": _HEAVY}),
    ("app-server", "an unknown field", "thread/read", {"other": _HEAVY}),
    ("app-server", "arguments", "mcpServer/tool/call", {"server": "heavy", "tool": "count", **_COUNT}),
    ("ACP", "a known field", "session/new", {"cwd": "/", "mcpServers": _HEAVY}),
    ("ACP", "an unknown field", "session/list", {"other": _HEAVY}),
    ("gateway", "a known field", "session.resume", {"session_id": "none", "editor": {"mcp_servers": _HEAVY}}),
    ("gateway", "an unknown field", "session.list", {"other": _HEAVY}),
    ("MCP server", "an unknown field", "tools/list", {"other": _HEAVY}),
    ("MCP server", "arguments", "tools/call", {"name": "codex", "arguments": {"config": {"rows": _HEAVY}}}),
    ("hub", "an unknown field", "tools/list", {"other": _HEAVY}),
    ("hub", "arguments", "tools/call", _COUNT),
    ("hub over HTTP", "an unknown field", "tools/list", {"other": _HEAVY}),
    ("hub over HTTP", "arguments", "tools/call", _COUNT),
]
_INPUTS: dict[str, tuple[str, Callable[[int], Json]]] = {
    "A prompt of one text": ("turn/start", _prompt),
    "A prompt of 8 MB": ("turn/start", lambda _: _prompt(8_000_000)),
    "A prompt of 10,000 parts": ("turn/start", lambda _: {"input": [{"type": "text", "text": "a"}] * 10_000}),
    "10,000 injected items": ("thread/inject_items", lambda _: {"items": [{"role": "user", "content": "a"}] * 10_000}),
}

CASES: dict[str, dict[str, Case]] = {
    "results": {
        f"A result of {kind}{carried}, {going}": partial(_result, tool, transport, way)
        for transport, carried in _TRANSPORTS.items()
        for tool, kind in _KINDS.items()
        for way, going in _WAYS.items()
        if transport == "stdio" or (tool == "rows" and way in ("thread", "hub"))
    },
    "requests": {
        f"Tiny objects in {place}, to the {front}".replace("the ACP", "ACP"): partial(_request, front, method, params)
        for front, place, method, params in _REQUESTS
    },
    "inputs": {name: partial(_input, *request) for name, request in _INPUTS.items()},
    "patch": {"A hunk that does not match, in a large file": failed_hunk},
    "spill": {"Five long outputs, with many files in `spill/`": full_spill},
    "flood": {"A command that floods its output": flood},
}
