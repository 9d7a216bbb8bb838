"""One run of a hook, as viewers are told of it. It passes between nodes: add fields with defaults."""

import re
from typing import Literal

from msgspec import Struct

HookStatus = Literal["running", "completed", "failed", "blocked", "stopped"]


class HookEntry(Struct, frozen=True):
    """One thing that a hook has said, or what went wrong with it. `context` is meant for the model."""

    kind: Literal["warning", "stop", "feedback", "context", "error"]
    text: str


class HookRun(Struct, frozen=True, kw_only=True):
    """A hook that is running, or has ended."""

    id: str
    event: str
    """As the files name it, such as PreToolUse."""
    source: str
    source_path: str
    order: int
    is_async: bool
    status_message: str | None
    started_ms: int
    status: HookStatus = "running"
    duration_ms: int | None = None
    entries: tuple[HookEntry, ...] = ()

    @property
    def remark(self) -> str | None:
        """What a user should be told of it, if anything."""
        said = " ".join(each.text for each in self.entries if each.kind != "context")
        return f"{self.event} hook {self.status}: {said}" if said else None


def as_fragment(run_id: str, reason: str) -> str:
    """Writes a Stop hook's reason as the model is sent it."""
    return f'<hook_prompt hook_run_id="{run_id}">{reason.replace("</hook_prompt>", "</ hook_prompt>")}</hook_prompt>'


def fragments_of(text: str) -> list[tuple[str, str]]:
    """Reads the run's id and the reason back from each fragment of a message."""
    return re.findall(r'<hook_prompt hook_run_id="([\w-]+)">(.*?)</hook_prompt>', text, re.S)


def camel_name(event: str) -> str:
    """An event's name on the app-server, such as preToolUse."""
    return event[0].lower() + event[1:]


def snake_name(event: str) -> str:
    """An event's name in a hook's key and hash, such as pre_tool_use."""
    return re.sub(r"(?<=.)(?=[A-Z])", "_", event).lower()
