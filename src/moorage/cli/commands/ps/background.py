"""Background commands in `moorage ps`."""

from collections.abc import Iterator

from moorage.cli.ui.terminal import one_line, table
from moorage.client.conversation import Conversation, Message
from moorage.domain.errors import InvalidInputError

_HEADINGS = ("ID", "PID", "MEMORY", "PORTS", "THREAD", "BACKGROUND COMMAND")
_WIDTH = 100
_LAST_LINES = 3


def lines(commands: list[Message]) -> Iterator[str]:
    if not commands:
        return
    yield "\n" + table([_HEADINGS, *map(_row, commands)])
    for each in commands:
        if last := each["output"].strip().splitlines()[-_LAST_LINES:]:
            yield f"\nLast output of {each['id']}:"
            yield from (f"  {one_line(line, _WIDTH)}" for line in last)
    times = " or ".join(map(_duration, sorted({each["kept_seconds"] for each in commands})))
    yield f"\n`moorage ps --stop ID` stops one. Each ends once its thread is idle with no client for {times}."


def stop(conversation: Conversation | None, commands: list[Message], wanted: str) -> Message:
    """Stops the command with that id, and returns it. Raises InvalidInputError if it is not running."""
    found = next((each for each in commands if each["id"] == wanted), None)
    if conversation and found:
        params = {"threadId": found["thread_id"], "processId": wanted}
        if conversation.call("thread/backgroundTerminals/terminate", params)["terminated"]:
            return found
    raise InvalidInputError(
        f"No background command with the id {wanted[:_WIDTH]!r} is running. `moorage ps` lists them."
    )


def _row(command: Message) -> tuple[str, ...]:
    inside = {outer: f" ({port} inside)" for port, outer in command["published"].items()}
    return (
        command["id"],
        str(command["pid"] or "-"),
        f"{command['memory_bytes'] / 1e6:.1f} MB" if command["memory_bytes"] else "-",
        ", ".join(f"{port}{inside.get(port, '')}" for port in command["ports"]) or "-",
        command["thread_id"],
        ("left behind by: " if command["has_exited"] else "") + one_line(command["command"], _WIDTH),
    )


def _duration(seconds: float) -> str:
    return f"{seconds / 60:g} min" if seconds >= 60 and not seconds % 60 else f"{seconds:g} s"
