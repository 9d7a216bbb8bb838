"""Scripts for the scripted model. A script is the prompt itself, so any number of threads can share one model."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

MARK = "scripted:"
_HOST_NOTES = (
    "<subagent_notification>",
    "<command_notification>",
    "[moorage: to make room",
    "[moorage: the command ",
    "[moorage: files that you changed ",
    "[moorage: this worktree",
)

Step = dict[str, Any]


def script(*steps: Step) -> str:
    """Returns a prompt that makes the model take these steps, one for each request. After the last it says "done"."""
    return MARK + json.dumps({"id": os.urandom(6).hex(), "steps": steps})


def say(*pieces: str, think: str | None = None, fail: Sequence[int | str] = (), hold: str | None = None) -> Step:
    """Streams `pieces` as one message, after `think` as reasoning.

    `fail` is how the first attempts end: with that HTTP status; for "cut", after the first piece; or for
    "overloaded", with the API's error event in that place.
    With `hold`, the stream stops before its end until `ScriptedModel.release` is called with that name.
    """
    return _step(say=pieces, think=think, fail=fail, hold=hold)


def call(
    tool: str,
    arguments: Mapping[str, Any] | str | None = None,
    *,
    think: str | None = None,
    fail: Sequence[int | str] = (),
) -> Step:
    """Calls the tool of that name, such as "mcp__time__get_current_time". Text as `arguments` is sent as it is."""
    text = arguments if isinstance(arguments, str) else json.dumps(arguments or {})
    return _step(calls=[(tool, text)], think=think, fail=fail)


def together(*steps: Step) -> Step:
    """Joins steps into one reply with all their calls. One of them may be a `say`, which comes before the calls."""
    merged = {key: value for step in steps for key, value in step.items() if value or key == "say"}
    return merged | {"calls": [each for step in steps for each in step.get("calls", ())]}


def _step(**fields: Any) -> Step:
    return {key: value for key, value in fields.items() if value is not None}


def next_step(conversation: Iterable[str | None]) -> tuple[str, Step]:
    """Returns the step that a conversation has come to, with a name that its retries share.

    `conversation` has each text of the user's, and None for each reply that called tools.
    """
    prompt, taken = "", 0
    for entry in conversation:
        if entry is None:
            taken += 1
        elif not entry.startswith(_HOST_NOTES) or entry.rstrip().rpartition("\n")[2].startswith(MARK):
            prompt, taken = entry, 0
    line = prompt.rstrip().rpartition("\n")[2]  # an adapter may have joined the prompt to the messages before it
    if prompt.startswith("<moorage_goal>") and MARK in prompt:  # a script may end a goal's objective
        line = prompt[prompt.index(MARK) :].partition("\n")[0]
    if not line.startswith(MARK):
        return "", say("This is a scripted model, and the prompt had no script.")
    plan = json.loads(line.removeprefix(MARK))
    return f"{plan['id']}-{taken}", (plan["steps"][taken:] or [say("done")])[0]
