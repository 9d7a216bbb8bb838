"""What Postgres costs beside SQLite, what a second node on the way costs, and how long a takeover takes.

`make bench-cluster` runs this. The method is in docs/internals/benchmarks/cluster.md.
"""

import argparse
import asyncio
from collections import defaultdict
from contextlib import closing
from statistics import median, quantiles

from choices import read_choices
from clients import App, Viewer
from cluster_listing import listing
from interop.postgres import Postgres
from nodes import ASKING, WORDS, answer, describe, nodes, submit
from processes import MOORAGE
from report import counted, machine, show_progress, table, verdict
from scenarios import ECHO, timed
from takeover import takeover
from world import SANDBOXED, fresh_world, small_server

TARGET = 1.5
AT_ONCE = 50
PLAIN = [{"say": "hello"}]
WORKING = [ECHO, {"shell": "echo ok >> ran"}, WORDS]
_TURNS_A_THREAD = 10
"""A turn sends the model all that came before, which would soon be most of its time."""

Samples = defaultdict[str, list[float]]


def _slow(samples: list[float]) -> float:
    return quantiles(samples, n=20, method="inclusive")[-1]


async def stores(postgres: Postgres, size: int) -> str:
    async with fresh_world(MOORAGE) as local, nodes(postgres, 1, {"one": small_server()}) as (_, [node]):
        local.configure({"one": small_server()})
        sides = [(await each.app(), each.workspace, Samples(list)) for each in (local, node)]

        async def run(app: App, threads: list[str], steps: list[dict], samples: list[float]) -> None:
            with timed(samples):
                await asyncio.gather(*(app.turn(thread, *steps) for thread in threads))

        for label, steps, width, rounds in (
            ("A plain turn", PLAIN, 1, size),
            ("A turn with an MCP call and a command", WORKING, 1, size),
            (f"{AT_ONCE} plain turns at once", PLAIN, AT_ONCE, max(2, size // 20)),
            (f"{AT_ONCE} turns with a call and a command at once", WORKING, AT_ONCE, max(2, size // 20)),
        ):
            show_progress(f"stores: {label}")
            threads: dict[App, list[str]] = {}
            for number in counted(range(rounds)):
                for app, workspace, samples in sides[:: -1 if number % 2 else 1]:
                    if number % _TURNS_A_THREAD == 0:
                        threads[app] = [await app.thread(workspace, **SANDBOXED) for _ in range(width)]
                        await run(app, threads[app], steps, [])
                    await run(app, threads[app], steps, samples[label])
        for app, workspace, _ in sides:
            assert len((workspace / "ran").read_text().split()) == app.completed["mcpToolCall"] > size
    rows = []
    for label, on_sqlite in sides[0][2].items():
        on_postgres = sides[1][2][label]
        ratio = median(on_postgres) / median(on_sqlite)
        figures = (median(on_sqlite), _slow(on_sqlite), median(on_postgres), _slow(on_postgres))
        rows.append([label, *figures, f"{ratio:.2f}", *verdict(ratio, TARGET)])
    return table(["In ms", "SQLite", "p95", "Postgres", "p95", "Ratio", "Target", "Holds"], rows)


async def _visit(viewer: Viewer, session: str, samples: Samples) -> None:
    with timed(samples["A plain turn"]):
        await viewer.turn(session, *PLAIN)
    delta = viewer.expect("event", type="message.delta", session_id=session)
    with timed(samples["A turn of 200 deltas"]):
        with timed(samples["From the input to the first delta"]):
            turn = asyncio.create_task(viewer.turn(session, WORDS))
            await delta
        await turn
    end = viewer.expect("event", type="message.complete", session_id=session)
    question = viewer.expect("event", type="approval.request", session_id=session)
    with timed(samples["A turn with an approved command"]):
        with timed(samples["From the input to the question"]):
            await submit(viewer, session, ASKING)
            asked = await question
        with timed(samples["From the answer to its receipt"]):
            await answer(viewer, asked)
        assert (await end)["payload"]["outcome"] == "completed"


async def detour(postgres: Postgres, size: int) -> str:
    show_progress("detour")
    async with nodes(postgres, 2, approval_policy="untrusted") as (database, [owner, other]):
        maker, sessions = await owner.viewer(), {}
        sides = [(await each.viewer(), Samples(list)) for each in (owner, other)]
        for number in counted(range(size)):
            for viewer, samples in sides[:: -1 if number % 2 else 1]:
                if number % (_TURNS_A_THREAD // 2) == 0:
                    made = await maker.call(
                        "session.create", request_id=f"{number} {id(viewer)}", cwd=str(owner.workspace)
                    )
                    await viewer.call("session.resume", session_id=made["session_id"])
                    await maker.call("session.detach", **{key: made[key] for key in ("session_id", "subscription_id")})
                    sessions[viewer] = made["session_id"]
                    await viewer.turn(sessions[viewer], *PLAIN)
                await _visit(viewer, sessions[viewer], samples)
        assert await database.fetchval("SELECT max(epoch) FROM moorage_threads") == 1, "a thread has moved"
    (_, direct), (_, passed) = sides
    rows = [
        [label, median(near), _slow(near), median(far), _slow(far), median(far) - median(near)]
        for (label, near), far in zip(direct.items(), passed.values(), strict=True)
    ]
    return table(["In ms", "On the owner", "p95", "Through another node", "p95", "Added"], rows)


SCENARIOS = {"stores": (stores, 200), "detour": (detour, 100), "takeover": (takeover, 3), "listing": (listing, 100_000)}


async def run(postgres: Postgres, names: list[str], size: int | None, where: str) -> None:
    tables = []
    try:
        for work, usual in (SCENARIOS[name] for name in names):
            tables.append(await work(postgres, size or usual))
    finally:  # together, with no progress between them
        print("", *tables, where, sep="\n\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    options = read_choices(parser, SCENARIOS, "turns or takeovers of each kind, or threads to list")
    where = machine()
    with closing(Postgres()) as postgres:
        asyncio.run(run(postgres, options.scenarios, options.size, f"{where} {describe(postgres)}"))


if __name__ == "__main__":
    main()
