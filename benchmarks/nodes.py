"""Daemons on one fresh Postgres database, and what their gateway's clients do."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from statistics import median
from uuid import uuid4

import asyncpg
from clients import Json, Viewer
from interop.postgres import Postgres, query
from model import Step, script
from processes import MOORAGE
from report import number
from scenarios import timed
from world import World, fresh_world

WORDS = {"say": "word ", "chunks": 200}
ASKING = {"shell": "touch approved"}


@asynccontextmanager
async def nodes(
    postgres: Postgres, how_many: int, servers: dict[str, Json] | None = None, **settings: object
) -> AsyncIterator[tuple[asyncpg.Connection, list[World]]]:
    url = await asyncio.to_thread(postgres.new_database)
    async with AsyncExitStack() as stack:
        worlds = [await stack.enter_async_context(fresh_world(MOORAGE)) for _ in range(how_many)]
        for index, world in enumerate(worlds):
            world.configure(servers or {}, store=url, node_name=f"node-{index}", **settings)
            await world.output("daemon", "start")
        database = await asyncpg.connect(url)
        stack.push_async_callback(database.close)
        yield database, worlds


async def submit(viewer: Viewer, session: str, *steps: Step) -> None:
    await viewer.call("prompt.submit", session_id=session, input_id=uuid4().hex, text=script(*steps))


async def answer(viewer: Viewer, question: Json) -> None:
    fence = {key: question["payload"][key] for key in ("prompt_id", "execution_generation")}
    await viewer.call("approval.respond", session_id=question["session_id"], choice="once", **fence)


def describe(postgres: Postgres) -> str:
    """With the time of a bare commit, which is mostly the disk's, and which a turn pays several times."""
    url, commits = postgres.new_database(), []

    async def commit() -> None:
        database = await asyncpg.connect(url)
        await database.execute("CREATE TABLE times (at float8)")
        for _ in range(200):
            with timed(commits):
                await database.execute("INSERT INTO times VALUES ($1)", time.time())
        await database.close()

    asyncio.run(commit())
    version, fsync, synchronous = (
        query(url, f"SHOW {each}")[0][0] for each in ("server_version", "fsync", "synchronous_commit")
    )
    return (
        f"Postgres {version} on loopback, with `fsync` {fsync} and `synchronous_commit` {synchronous}, "
        f"took {number(median(commits))} ms to commit one row."
    )
