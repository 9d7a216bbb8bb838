"""Many chats on one repository, each in a worktree of its own."""

import asyncio
import os
import subprocess
import time
from pathlib import Path
from statistics import median

from processes import MOORAGE, megabytes
from report import Figures, counted
from world import SANDBOXED, World

_FILES = 1000


async def in_worktrees(world: World, size: int) -> Figures:
    """Codex's app-server makes no worktree, so there the client does, and that counts as part of the chat's start."""
    _make_repository(world.workspace)
    app, starts, places = await world.app(), [], {}
    for number in counted(range(size)):
        began = time.perf_counter()
        if world.program == MOORAGE:
            opened = await app.call("thread/start", cwd=str(world.workspace), worktree=True, **SANDBOXED)
            thread, place = opened["thread"]["id"], Path(opened["cwd"])
        else:
            _git(world.workspace, "worktree", "add", "-q", "--detach", str(place := world.root / f"worktree-{number}"))
            thread = await app.thread(place, **SANDBOXED)
        await app.tool(thread, "git", "git_status", {"repo_path": str(place)})
        await app.turn(thread, {"say": "ready"})
        starts.append((time.perf_counter() - began) * 1000)
        places[thread] = place
    began = time.perf_counter()
    await asyncio.gather(*(app.turn(each, {"shell": f"echo {each} > 0/0.txt"}, {"say": "done"}) for each in places))
    wall = (time.perf_counter() - began) * 1000
    assert all((place / "0/0.txt").read_text() == f"{thread}\n" for thread, place in places.items())
    processes = world.processes()
    return {
        "memory_mb": megabytes(processes),
        "processes": len(processes),
        "next_chat_ms": median(starts[1:] or starts),
        "edits_ms": wall,
    }


def _make_repository(path: Path) -> None:
    for number in range(_FILES):
        (folder := path / str(number % 20)).mkdir(exist_ok=True)
        (folder / f"{number}.txt").write_text(f"line of {number}\n" * 100)
    _git(path, "init", "-q")
    _git(path, "add", ".")
    _git(path, "commit", "-q", "-m", "Begin")


def _git(path: Path, *arguments: str) -> None:
    author = ["-c", "user.name=desk", "-c", "user.email=desk@localhost"]
    subprocess.run(["git", *author, *arguments], cwd=path, env={"PATH": os.environ["PATH"]}, check=True)
