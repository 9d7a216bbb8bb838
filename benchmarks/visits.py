"""The soak's clients. Each comes through one front, works, and leaves: every other time by being killed."""

from collections.abc import Iterator
from pathlib import Path

from clients import IDENTITY, Json
from model import Step, script
from world import World, small_server

SERVERS = {"one": small_server(), "older": small_server("older")}
SETTINGS = {"thread_unload_delay_secs": 0.1, "approval_policy": "never", "sandbox_mode": "workspace-write"}
TURNS = 25

_ANSWER = {"say": "word ", "chunks": 5}
_SHARED_CALL = {"tool": "one__echo", "arguments": {"message": "hi"}}
_ONCE_A_VISIT = [
    {"tool": "older__store"},
    {"tool": "one__store"},
    {"shell": "echo ok"},
    {"tool": "one__blob", "arguments": {"size": 60_000}},
]


def _scripts(number: int) -> Iterator[list[Step]]:
    """Among them a write that takes a private server, an output that spills, and now and then a server's crash."""
    calls = [*_ONCE_A_VISIT, *[_SHARED_CALL], *[{"tool": "older__crash"}] * (number % 3 == 0)]
    for turn in range(TURNS):
        yield [*calls[turn : turn + 1], _ANSWER]


def _new_workspace(world: World, number: int) -> Path:
    (path := world.root / f"project-{number}").mkdir()
    return path


async def app_server(world: World, number: int) -> None:
    """In a workspace of its own. It leaves in the middle of one more turn."""
    app = await world.app()
    thread = await app.thread(_new_workspace(world, number))
    for steps in _scripts(number):
        await app.turn(thread, *steps)
    await app.call("thread/fork", threadId=thread, ephemeral=True, excludeTurns=True)
    await app.call("thread/list")
    await app.call("turn/start", threadId=thread, input=[{"type": "text", "text": script(_SHARED_CALL)}])
    await app.close(abruptly=_is_killed(number))


async def gateway(world: World, number: int) -> None:
    viewer = await world.viewer()
    session = await viewer.session(world.workspace)
    for steps in _scripts(number):
        await viewer.turn(session, *steps)
    await viewer.call("session.list")
    await viewer.call("pool.status", history=True)
    await viewer.close()


async def acp(world: World, number: int) -> None:
    """It brings a server that no other client has had."""
    editor = await world.editor()
    own = small_server() | {"name": "own", "env": [{"name": "VISIT", "value": str(number)}]}
    session = (await editor.call("session/new", cwd=str(world.workspace), mcpServers=[own]))["sessionId"]
    for steps in _scripts(number):
        ended = await editor.call(
            "session/prompt", sessionId=session, prompt=[{"type": "text", "text": script(*steps)}]
        )
        assert ended["stopReason"] == "end_turn", ended
    await editor.close(abruptly=_is_killed(number))


async def mcp_server(world: World, number: int) -> None:
    agent, thread = await world.mcp_client("mcp-server"), {}
    for steps in _scripts(number):
        name, arguments = "codex-reply" if thread else "codex", {"prompt": script(*steps), **thread}
        result = await agent.call("tools/call", name=name, arguments=arguments)
        assert not result.get("isError"), result
        thread = {"threadId": result["structuredContent"]["threadId"]}
    await agent.close(abruptly=_is_killed(number))


async def hub(world: World, number: int) -> None:
    agent = await world.mcp_client("hub")
    await agent.call("tools/list")
    for name in ("one__echo", "older__store"):
        assert not (await agent.call("tools/call", name=name, arguments={})).get("isError")
    await agent.close(abruptly=_is_killed(number))


async def hub_over_http(world: World, url: str, authorization: str) -> None:
    headers = {"Authorization": authorization, "Accept": "application/json, text/event-stream"}

    async def post(**frame: object) -> bytes:
        async with world.http.post(url, json={"jsonrpc": "2.0", **frame}, headers=headers) as response:
            response.raise_for_status()
            headers.setdefault("Mcp-Session-Id", response.headers.get("Mcp-Session-Id", ""))
            return await response.read()

    greeting: Json = {"protocolVersion": "2025-06-18", "clientInfo": IDENTITY, "capabilities": {}}
    await post(id=1, method="initialize", params=greeting)
    await post(method="notifications/initialized")
    assert b"structuredContent" in await post(id=2, method="tools/call", params={"name": "one__echo"})
    async with world.http.delete(url, headers=headers, raise_for_status=True):
        pass


def _is_killed(number: int) -> bool:
    return number // len(WITH_TURNS) % 2 == 1


WITH_TURNS = (app_server, gateway, acp, mcp_server)
