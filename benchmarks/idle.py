"""What moorage's processes do while nothing happens."""

import asyncio

import psutil
from report import show_progress, table
from scenarios import ECHO
from world import World, small_server

_THREADS = 20
_SETTLING_SECONDS = 6
"""Until the timers of the daemon's start have run out."""


async def idle(world: World, size: int) -> str:
    """For `size` seconds, with loaded threads, running servers, a viewer and an agent on the hub."""
    world.configure({"one": small_server(), "older": small_server("older")})
    app = await world.app()
    for _ in range(_THREADS):
        thread = await app.thread(world.workspace)
        await app.turn(thread, ECHO)
    await app.tool(thread, "older", "store", {})
    await (await world.viewer()).call("session.resume", session_id=thread)
    await (await world.mcp_client("hub")).call("tools/list")
    show_progress(f"idle: waiting {_SETTLING_SECONDS + size} s")
    await asyncio.sleep(_SETTLING_SECONDS)
    daemon = world.daemon()
    relays = world.processes() - {daemon, *daemon.children(recursive=True)}
    groups = {"daemon": [daemon], "keeper": [world.keeper()], "relays": list(relays)}
    before = {name: _usage(processes) for name, processes in groups.items()}
    await asyncio.sleep(size)
    rows = []
    for name, processes in groups.items():
        cpu_ms, wake_ups = (now - then for now, then in zip(_usage(processes), before[name], strict=True))
        rows.append([name, round(cpu_ms), wake_ups, "**no**" if wake_ups else "yes"])
    return table([f"Idle for {size} s", "CPU time, ms", "Wake-ups", "Holds"], rows)


def _usage(processes: list[psutil.Process]) -> tuple[float, int]:
    """Linux counts context switches for each thread, and a thread that sleeps has none."""
    threads = [psutil.Process(thread.id) for process in processes for thread in process.threads()]
    cpu_seconds = sum(sum(process.cpu_times()[:2]) for process in processes)
    return cpu_seconds * 1000, sum(sum(thread.num_ctx_switches()) for thread in threads)
