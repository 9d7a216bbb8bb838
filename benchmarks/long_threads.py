"""Threads of real weight: calls of 5 to 30 KB, screenshots, 120 tools, and compaction at 200,000 tokens."""

import asyncio
import random
import re
from collections import Counter
from statistics import mean
from typing import NamedTuple

import msgspec
from clients import App
from heavy_server import source_text
from model import Json, Step
from processes import megabytes
from report import Figures, show_progress
from world import SANDBOXED, World, heavy_server

_FILES = 26
_SCREENSHOT_BYTES = 500_000
_TOKENS_OF_AN_IMAGE = 1000
_PAUSE_SECONDS = 0.02
_REST_SECONDS = 3
_COMPARED_ROUNDS = 3
_SUMMARISE = "SUMMARISE_THE_WORK"
_PROMPT = re.compile(rb"WORK (\d+)-(\d+)")
_IMAGE = re.compile(rb'data:image/[^"]*')
_SETTINGS = {
    "model_context_window": 272_000,
    "model_auto_compact_token_limit": 200_000,
    "tool_output_token_limit": 16_384,
    "compact_prompt": _SUMMARISE,
}


class Load(NamedTuple):
    threads: int
    rounds: int
    """In each, every thread runs one turn."""
    calls: int
    """In each turn."""
    pieces: int
    """Of the remark that is streamed before each call."""
    screenshot_every: int | None


async def long_threads(world: World, size: int) -> Figures:
    figures = await _run(world, Load(threads=size, rounds=10, calls=15, pieces=20, screenshot_every=25))
    return {name: figures[name] for name in ("late_step_cpu_ms", "host_mb", "store_mb")}


async def longest_thread(world: World, size: int) -> Figures:
    return await _run(world, Load(threads=1, rounds=size, calls=45, pieces=1, screenshot_every=None))


class _Plan:
    """What the model does. It counts the steps itself, since compaction removes the outputs that would show them."""

    def __init__(self, load: Load) -> None:
        self._load, self._taken = load, Counter[tuple[int, int]]()
        self.compactions = 0

    def __call__(self, request: Json) -> tuple[list[Step], int]:
        text, images = _IMAGE.subn(b"", msgspec.json.encode(request))
        tokens = len(text) // 4 + images * _TOKENS_OF_AN_IMAGE
        if _SUMMARISE.encode() in text:
            self.compactions += 1
            return [{"say": "summary of the work ", "chunks": 300}], tokens
        thread, turn = map(int, _PROMPT.findall(text)[-1])
        taken = self._taken[thread, turn]
        self._taken[thread, turn] += 1
        remark = {"say": "some words ", "chunks": self._load.pieces, "pause": _PAUSE_SECONDS}
        return [remark, *([self._call(thread, turn, taken)] if taken < self._load.calls else [])], tokens

    def _call(self, thread: int, turn: int, taken: int) -> Step:
        chance, number = random.Random(f"{thread}-{turn}-{taken}"), turn * self._load.calls + taken + thread
        if self._load.screenshot_every and number % self._load.screenshot_every == 0:
            return {"tool": "screenshot", "arguments": {"size": _SCREENSHOT_BYTES, "seed": chance.getrandbits(30)}}
        if number % 4 == 1:
            return {"shell": f"cat file{chance.randrange(_FILES)}.py"}
        return {
            "tool": "fetch_doc",
            "arguments": {"size": chance.randint(5000, 30_000), "seed": chance.getrandbits(30)},
        }


async def _run(world: World, load: Load) -> Figures:
    for number in range(_FILES):
        (world.workspace / f"file{number}.py").write_text(source_text(5000 + 1000 * number, number))
    world.configure({"heavy": heavy_server("many")}, **_SETTINGS)
    plan = world.model.plan = _Plan(load)
    app, costs = await world.app(), []
    host = world.host()
    threads = [await app.thread(world.workspace, **SANDBOXED) for _ in range(load.threads)]
    await asyncio.sleep(_REST_SECONDS)  # Codex starts each thread's servers now
    for turn in range(load.rounds):
        before, steps = sum(host.cpu_times()[:2]), len(world.model.request_bytes)
        await asyncio.gather(*(_turn(app, threads, place, turn) for place in range(load.threads)))
        costs.append((sum(host.cpu_times()[:2]) - before) * 1000 / (len(world.model.request_bytes) - steps))
        show_progress(f"  round {turn + 1} of {load.rounds}: {costs[-1]:.1f} ms a step, {plan.compactions} compactions")
    succeeded, made = app.completed["mcpToolCall"] + app.completed["commandExecution"], load.threads * load.rounds
    assert succeeded == made * load.calls, f"only {succeeded} of {made * load.calls} calls succeeded"
    await asyncio.sleep(_REST_SECONDS)
    early, late = mean(costs[1 : 1 + _COMPARED_ROUNDS]), mean(costs[-_COMPARED_ROUNDS:])  # the first loads the code
    memory = megabytes([host])
    return {"late_step_cpu_ms": late, "step_growth": late / early, "host_mb": memory, "store_mb": world.stored_mb()}


async def _turn(app: App, threads: list[str], place: int, turn: int) -> None:
    await asyncio.sleep(place / len(threads) / 2)  # so that the threads do not move in step
    await app.prompt(threads[place], f"WORK {place}-{turn} goes on.")
