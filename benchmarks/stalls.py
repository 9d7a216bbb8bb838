"""How long another client waits while the daemon has a huge result, a huge request, or other heavy work.

`make bench` runs this. The method is in docs/internals/benchmarks/heavy.md.
"""

import argparse
import asyncio
import gc
import time

from choices import read_choices
from heavy_work import CASES, USUAL_BYTES, Case
from processes import MOORAGE, compile_moorage, peak_megabytes
from report import machine, number, show_progress, table, verdict
from world import fresh_world

TARGET_MS = 100
_HEADINGS = ["Outcome", "Seconds", "Daemon's peak, MB", "Loop's CPU in one wait, ms", "Longest wait, ms"]
_AFTERMATH_SECONDS = 0.5


async def beside(case: Case, size: int) -> list[str | float]:
    async with fresh_world(MOORAGE) as world:
        work = await case(world, size)
        longest_wait = await world.bystander()
        await longest_wait()
        began = time.perf_counter()
        outcome = await work()
        seconds = time.perf_counter() - began
        await asyncio.sleep(_AFTERMATH_SECONDS)
        wait = await longest_wait()
        return [outcome, seconds, peak_megabytes(world.daemon()), wait.loop_ms, wait.ms, *verdict(wait.ms, TARGET_MS)]


async def run(cases: dict[str, Case], size: int) -> None:
    where, rows = machine(), []
    try:
        for name, case in cases.items():
            rows.append([name, *await beside(case, size)])
            show_progress(f"stalls: {name}: {number(rows[-1][5])} ms")
            gc.collect()
    finally:
        print("", table(["Beside", *_HEADINGS, "Target", "Holds"], rows), where, sep="\n\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", metavar="WORDS", help="run only the cases with this in their name")
    options = read_choices(parser, CASES, "MB a message has, in place of 60; the other cases scale with it")
    cases = {name: case for each in options.scenarios for name, case in CASES[each].items() if options.only in name}
    if not cases:
        parser.error(f"no case has {options.only!r} in its name")
    compile_moorage()
    gc.disable()  # or looking through a decoded result would take a core from the daemon
    asyncio.run(run(cases, options.size * 1_000_000 if options.size else USUAL_BYTES))


if __name__ == "__main__":
    main()
