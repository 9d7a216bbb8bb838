"""One thread with 200 screenshots of 1 MB: what it takes, what the model is sent, and whether each front opens it.

`make bench` runs this. The method is in docs/internals/benchmarks/heavy.md.
"""

import argparse
import asyncio
import time
from collections.abc import Awaitable, Callable

from clients import Client
from model import script
from processes import MOORAGE, compile_moorage, peak_megabytes
from report import counted, machine, show_progress, table, verdict
from world import World, fresh_world, heavy_server

DAEMON_MB = 150
STORE_MB = 250
_BYTES = 1_000_000
_IN_A_TURN = 10
_REST_SECONDS = 3

Opening = Callable[[World, str], Awaitable[int | None]]
"""Opens a thread, and gives the number of calls that it was shown, if that front shows any."""


async def app_server(world: World, thread: str) -> int:
    turns = (await (await world.app()).call("thread/resume", threadId=thread))["thread"]["turns"]
    return sum(item["type"] == "mcpToolCall" for turn in turns for item in turn["items"])


async def acp(world: World, thread: str) -> int:
    editor = await world.editor()
    await editor.call("session/load", sessionId=thread, cwd=str(world.workspace), mcpServers=[])
    return editor.updates["tool_call"]


async def gateway(world: World, thread: str) -> int:
    messages = (await (await world.viewer()).call("session.resume", session_id=thread))["messages"]
    return sum(each["role"] == "tool" for each in messages)


async def mcp_server(world: World, thread: str) -> None:
    agent: Client = await world.mcp_client("mcp-server")
    arguments = {"threadId": thread, "prompt": script({"say": "Seen."})}
    result = await agent.call("tools/call", name="codex-reply", arguments=arguments)
    assert not result.get("isError"), result


OPENINGS: dict[str, Opening] = {
    "app-server, `thread/resume`": app_server,
    "ACP, `session/load`": acp,
    "gateway, `session.resume`": gateway,
    "MCP server, `codex-reply`": mcp_server,
}


async def take(world: World, size: int) -> tuple[str, str]:
    """Has a thread take the screenshots. Gives its id, and the table."""
    world.configure({"heavy": heavy_server()})
    app = await world.app()
    thread = await app.thread(world.workspace)
    calls = [{"tool": "screenshot", "arguments": {"size": _BYTES, "seed": seed}} for seed in range(size)]
    for first in counted(range(0, size, _IN_A_TURN)):
        await app.turn(thread, *calls[first : first + _IN_A_TURN])
    assert app.completed["mcpToolCall"] == size
    await asyncio.sleep(_REST_SECONDS)
    daemon, sent = world.daemon(), world.model.request_bytes
    figures = [
        ("The daemon's peak", peak_megabytes(daemon), DAEMON_MB),
        ("The daemon at rest, with the thread loaded", daemon.memory_info().rss / 1e6, DAEMON_MB),
        ("The store", world.stored_mb(), STORE_MB),
        ("The longest request to the model", max(sent) / 1e6, None),
        (f"All {len(sent):,} requests to the model", sum(sent) / 1e6, None),
    ]
    rows = ([name, value, *verdict(value, target)] for name, value, target in figures)
    return thread, table([f"{size:,} screenshots", "MB", "Target", "Holds"], rows)


async def open_in_each_front(world: World, thread: str, size: int) -> str:
    rows = []
    for name, opening in OPENINGS.items():
        show_progress(f"screenshots: {name}")
        await world.restart()
        daemon, began = world.daemon(), time.perf_counter()
        try:
            shown = await opening(world, thread)
            assert shown in (None, size), f"{shown} calls were shown"
        except (AssertionError, EOFError) as error:
            show_progress(f"  it failed: {str(error)[:500]}")
            rows.append([name, "**no**", "", "", str(DAEMON_MB), "**no**"])
        else:
            seconds, peak = time.perf_counter() - began, peak_megabytes(daemon)
            rows.append([name, "yes", seconds, peak, *verdict(peak, DAEMON_MB)])
    return table(["Opening the thread", "Opens", "Seconds", "The daemon's peak, MB", "Target", "Holds"], rows)


async def run(size: int) -> None:
    where = machine()
    async with fresh_world(MOORAGE) as world:
        thread, taking = await take(world, size)
        print("", taking, await open_in_each_front(world, thread, size), where, sep="\n\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=200, help="how many screenshots")
    if (size := parser.parse_args().size) < 1:
        parser.error("--size must be at least 1")
    compile_moorage()
    asyncio.run(run(size))


if __name__ == "__main__":
    main()
