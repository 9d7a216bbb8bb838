"""How long queued input waits when its node is killed, and when it is drained. The times are those in the log."""

import asyncio
import random
import time
from statistics import median

import asyncpg
from clients import PATIENCE
from interop.postgres import Postgres
from nodes import ASKING, answer, nodes, submit
from report import show_progress, table, verdict

TARGET_SECONDS = 15
MANY = 200
_TIMES = """
    SELECT array_agg(at_ms ORDER BY seq) FROM moorage_events
    WHERE convert_from(body, 'UTF8')::json ->> 'type' IN ('turn_started', 'turn_ended') GROUP BY thread
"""


async def _until(database: asyncpg.Connection, statement: str) -> None:
    async with asyncio.timeout(PATIENCE):
        while not await database.fetchval(statement):
            await asyncio.sleep(0.1)


async def _wait_ms(postgres: Postgres, threads: int, *, is_watched: bool, is_killed: bool) -> float:
    """Of the thread that waited longest. Each has a turn that waits for an approval, and an input behind it."""
    async with nodes(postgres, 3, approval_policy="untrusted") as (database, [leaving, other, _]):
        viewer, watcher, questions = await leaving.viewer(), await other.viewer(), []
        for _ in range(threads):
            session = await viewer.session(leaving.workspace)
            question = viewer.expect("event", type="approval.request", session_id=session)
            for step in (ASKING, {"say": "next"}):
                await submit(viewer, session, step)
            questions.append(await question)
            if is_watched:
                await watcher.call("session.resume", session_id=session)
        await asyncio.sleep(random.random())  # anywhere between two renewals
        killed_ms = time.time() * 1000
        if is_killed:
            leaving.daemon().kill()
        else:
            drain = asyncio.create_task(leaving.output("daemon", "drain"))
            await _until(database, "SELECT bool_or(is_draining) FROM moorage_nodes")
            await asyncio.gather(drain, *(answer(viewer, each) for each in questions))
        await _until(database, "SELECT bool_and(epoch > 1 AND NOT is_active AND NOT has_waiting) FROM moorage_threads")
        times = [row[0] for row in await database.fetch(_TIMES)]
    assert len(times) == threads
    return max(second_start - (killed_ms if is_killed else first_end) for _, first_end, second_start, _ in times)


async def takeover(postgres: Postgres, size: int) -> str:
    rows = []
    for is_killed, fault in ((True, "`kill -9`"), (False, "Drain")):
        for threads, is_watched in ((1, True), (1, False), (MANY, False)):
            seconds = []
            for run in range(size):
                show_progress(f"takeover: {fault} with {threads} threads, run {run + 1} of {size}")
                seconds.append(await _wait_ms(postgres, threads, is_watched=is_watched, is_killed=is_killed) / 1000)
            holds = verdict(max(seconds), TARGET_SECONDS if is_killed else None)
            rows.append([fault, threads, "yes" if is_watched else "no", median(seconds), max(seconds), *holds])
    return table(["In seconds", "Threads", "A viewer on another node", "Median", "Longest", "Target", "Holds"], rows)
