"""Which runs of calls count as repetition."""

import json

import pytest

from moorage.agent.repetition import Repetition
from moorage.domain.errors import ModelError
from moorage.domain.items import CommandRun, Image


def ran(command, output="same", **fields):
    fields = {"name": "exec_command", "arguments": json.dumps({"cmd": command}), "status": "completed"} | fields
    return CommandRun(id="id", command=command, cwd="/", output=output, **fields)


def watched(call_at, in_a_reply=1):
    """How many calls had been made at the first warning and at the stop, with None for what did not happen."""
    repetition, told = Repetition(), None
    for made in range(1, 201):
        if (made - 1) % in_a_reply == 0:
            repetition.begin_reply()
        if "repeating yourself" in repetition.noted(call_at(made)).output:
            told = told or made
        try:
            repetition.check()
        except ModelError:
            return told, made
    return told, None


@pytest.mark.parametrize("period", [1, 2, 3, 5, 10])
def test_a_cycle_is_named_and_then_stopped_within_thirty_calls(period):
    told, stopped = watched(lambda n: ran(f"cat {n % period}"))
    assert told < stopped <= 30


@pytest.mark.parametrize(
    "line",
    [
        "Wall time: 0.{} seconds",
        "1 failed in {}.25s",
        "real\t0m0.{}s",
        "Time: {}.5",
        "  duration_ms: 1.{}",
        "Start at 12:00:01.{}",
        "took {} ms",
        "Process running with session ID {}",
    ],
)
def test_results_that_differ_only_in_their_timing_are_identical(line):
    assert watched(lambda n: ran("make", f"no\n{line.format(n * 7)}\nend"))[1] <= 30


def test_the_spelling_of_the_arguments_does_not_matter():
    assert watched(lambda n: ran("ls", arguments='{"cmd":' + " " * n + '"ls"}'))[1] <= 30


def test_a_model_is_not_stopped_before_it_could_read_the_warning():
    assert watched(lambda _: ran("ls"), in_a_reply=50) == (5, 51)


def test_only_the_repeats_of_a_long_reply_are_held_back():
    repetition, same, other = Repetition(), ran("ls"), ran("make")
    for _ in range(11):
        assert not repetition.holds_back(same.name, same.arguments)
        repetition.noted(same)
    assert repetition.holds_back(same.name, same.arguments) and not repetition.holds_back(other.name, other.arguments)


@pytest.mark.parametrize(
    "call_at",
    [
        lambda n: ran("make", f"{n} steps done, {n} skipped"),
        lambda n: ran("next", f"user: {n}"),
        lambda n: ran("git status" if n % 2 else f"edit {n}"),
        lambda n: ran("shot", images=(Image(f"data:image/png;base64,{n}"),)),
        lambda _: ran("make", name="write_stdin", typed="", session=1),
        lambda n: ran("sleep 5", duration_ms=5000) if n % 2 else ran("cat status"),
        lambda n: ran(f"cat {n % 30 if n <= 60 else n}"),
    ],
)
def test_progress_and_polling_are_left_alone(call_at):
    assert watched(call_at) == (None, None)
