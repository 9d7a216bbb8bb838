"""Many turns, while clients and servers come and go. What the daemon holds at rest must not grow."""

import asyncio
import time
from collections.abc import Iterator

import psutil
import visits
from report import Figures, show_progress, table
from scenarios import ECHO
from world import World

_SAMPLES = 10
_WARM_SAMPLE = 2
"""By then the imports are done, and SQLite's caches are full."""
_CLIENTS_AT_ONCE = 3
_MEMORY_TOLERANCE = 1.05
_REST_SECONDS = 20
_LULL_SECONDS = 1.2
"""After which the daemon gives back the memory of the threads that have unloaded."""


async def soak(world: World, size: int) -> str:
    world.configure(visits.SERVERS, **visits.SETTINGS)
    url, header = (await world.output("hub", "--url", "-C", ".")).splitlines()
    resident = await world.app()  # it keeps its servers' groups alive, so that a leak in them shows too
    thread = await resident.thread(world.workspace)
    await resident.turn(thread, ECHO)

    async def keep_visiting(numbers: Iterator[int]) -> None:
        for number in numbers:
            await visits.WITH_TURNS[number % len(visits.WITH_TURNS)](world, number)
            if number % 5 == 0:
                await visits.hub(world, number)
                await visits.hub_over_http(world, url, header.partition(": ")[2])

    step, samples = max(size // visits.TURNS // _SAMPLES, 1), []
    for first in range(0, step * _SAMPLES, step):
        numbers, began = iter(range(first, first + step)), time.monotonic()
        await asyncio.gather(*(keep_visiting(numbers) for _ in range(_CLIENTS_AT_ONCE)))
        pace = step * visits.TURNS / (time.monotonic() - began)
        for server in visits.SERVERS:  # so that each sample finds the same ones running
            await resident.tool(thread, server, "echo", {})
        samples.append([turns := (first + step) * visits.TURNS, pace, *(sample := await _at_rest(world)).values()])
        show_progress(f"soak: {turns:,} of {size:,} turns, {sample['Daemon, MB']} MB")
    limits = [_MEMORY_TOLERANCE if name.endswith("MB") else 1 for name in sample]
    early = [max(column) for column in zip(*samples[:_WARM_SAMPLE], strict=True)][2:]
    flat = [
        "yes" if last <= then * limit else "**no**"
        for last, then, limit in zip(samples[-1][2:], early, limits, strict=True)
    ]
    return table(["Turns", "Turns a second", *sample], [*samples, ["Flat", "", *flat]])


async def _at_rest(world: World) -> Figures:
    """Once only the resident's thread is loaded, and the counts have stopped changing."""
    await asyncio.sleep(_LULL_SECONDS)
    deadline, counts = time.monotonic() + _REST_SECONDS, None
    while True:
        gauges, daemon, keeper, before = await world.gauges(), world.daemon(), world.keeper(), counts
        counts = {
            "Daemon's descriptors": daemon.num_fds(),
            "Keeper's descriptors": keeper.num_fds(),
            "Tasks": gauges["moorage_tasks"],
            "Processes": len(world.processes()),
        }
        if counts == before and gauges["moorage_threads_loaded"] == 1:
            return {"Daemon, MB": _resident_megabytes(daemon), "Keeper, MB": _resident_megabytes(keeper), **counts}
        assert time.monotonic() < deadline, f"the daemon does not come to rest: {gauges}"
        await asyncio.sleep(0.3)


def _resident_megabytes(process: psutil.Process) -> float:
    """Unlike the proportional size, it does not depend on what else runs."""
    return round(process.memory_info().rss / 1e6, 1)
