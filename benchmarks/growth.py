"""How moorage bears size and time: ten times the work, a large store, idleness and a soak.

`make bench-growth` runs this. The method is in docs/internals/benchmarks/performance.md.
"""

import argparse
import asyncio

from choices import read_choices
from idle import idle
from large_store import listing, resuming
from processes import MOORAGE
from report import Figures, machine, table, verdict
from scenarios import SCENARIOS, measure
from soak import soak
from world import fresh_world

FACTOR = 10
TARGET = 1.5
SCALED = {
    "best_case": ["next_chat_ms"],
    "editors": ["next_editor_ms"],
    "threads": ["thread_start_ms", "first_turn_ms"],
    "calls": ["call_ms"],
    "turns": ["wall_ms"],
}
"""The figures that are a time for each operation, or can be made one."""
OTHERS = {"listing": (listing, 100_000), "resuming": (resuming, 10_000), "idle": (idle, 10), "soak": (soak, 20_000)}


def per_operation(figures: Figures, figure: str, size: int) -> float:
    return figures[figure] / size if figure == "wall_ms" else figures[figure]


async def scaled(names: list[str], size: int | None) -> str:
    rows = []
    for name in names:
        sizes = [usual := size or SCENARIOS[name].size, usual * FACTOR]
        runs = await measure(name, {f"size {each:,}": (MOORAGE, each) for each in sizes}, repeats=1)
        for figure in SCALED[name]:
            small, large = (per_operation(run, figure, each) for run, each in zip(runs, sizes, strict=True))
            label = f"`{name}.{figure}`" + ", for each turn" * (figure == "wall_ms")
            rows.append([label, usual, small, large, f"{large / small:.2f}", *verdict(large / small, TARGET)])
    return table(["Figure", "Size", "At that size", f"At {FACTOR} times", "Ratio", "Target", "Holds"], rows)


async def run(names: list[str], size: int | None) -> None:
    where, tables = machine(), []
    try:
        if chosen := [name for name in names if name in SCALED]:
            tables.append(await scaled(chosen, size))
        for work, usual in (OTHERS[name] for name in names if name in OTHERS):
            async with fresh_world(MOORAGE) as world:
                tables.append(await work(world, size or usual))
    finally:  # together, with no progress between them
        print("", *tables, where, sep="\n\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    options = read_choices(parser, [*SCALED, *OTHERS], "chats, clients, threads, calls, turns, items or seconds")
    asyncio.run(run(options.scenarios, options.size))


if __name__ == "__main__":
    main()
