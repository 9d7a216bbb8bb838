"""A parent whose children all run at once, and each use two real servers."""

import asyncio
import json
import subprocess
import sys
from pathlib import Path

from clients import PATIENCE, Json
from model import Step, script
from processes import NODE_MODULES, megabytes
from report import Figures
from world import SANDBOXED, World

_FILE = "seen-by-both.txt"


async def children(world: World, size: int) -> Figures:
    """Memory is taken in the middle of every child's turn, since a host may unload a child that has finished."""
    servers = {
        "filesystem": {"command": str(NODE_MODULES / ".bin/mcp-server-filesystem"), "args": [str(world.workspace)]},
        "git": {"command": str(Path(sys.executable).with_name("mcp-server-git"))},
    }
    # A turn must wait for its servers, of which a host may start many at once.
    waited_for = {"required": True, "startup_timeout_sec": PATIENCE}
    world.configure({name: entry | waited_for for name, entry in servers.items()}, agents={"max_threads": size})
    subprocess.run(["git", "init", "-q", world.workspace], check=True)
    (world.workspace / _FILE).touch()

    answering, release = asyncio.Queue[list[Json]](), asyncio.Event()
    follow_script = world.model.plan

    def plan(request: Json) -> tuple[list[Step], int]:
        (step,), tokens = follow_script(request)
        if step.get("say") == "found":
            answering.put_nowait([each for each in request["input"] if each.get("type") == "function_call_output"])
            step["after"] = release
        return [step], tokens

    world.model.plan = plan
    task = script(
        {"tool": "list_directory", "arguments": {"path": str(world.workspace)}},
        {"tool": "git_status", "arguments": {"repo_path": str(world.workspace)}},
        {"say": "found"},
    )
    app = await world.app()
    parent = await app.thread(world.workspace, **SANDBOXED)
    await app.turn(parent, *[{"tool": "spawn_agent", "arguments": {"message": task}}] * size)
    async with asyncio.timeout(PATIENCE):
        for _ in range(size):
            results = await answering.get()
            assert [_FILE in json.dumps(each["output"]) for each in results] == [True, True], results
    processes = world.processes()
    figures = {"memory_mb": megabytes(processes), "processes": len(processes)}
    release.set()
    return figures
