"""The slash commands that act on a chat's thread."""

import re
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any

from rich.text import Text

from moorage.cli.chat.thread import SANDBOXES, OpenThread
from moorage.cli.connect.threads import from_home
from moorage.cli.ui.items import Block
from moorage.cli.ui.styled import Hanging, note, plain
from moorage.domain.errors import InvalidInputError

COMMAND = re.compile(r"/([A-Za-z]+)(?:\s+(.*))?", re.S)
"""A path such as /etc/hosts is no command."""
SUMMARIES = {
    "/help": "show the commands and keys",
    "/new": "start another thread",
    "/model [NAME [EFFORT]]": "show or change the model",
    "/permissions [MODE…]": "show or change the sandbox and approvals",
    "/compact": "summarise the thread, to make room",
    "/review [WHAT]": "review uncommitted changes, `base BRANCH`, `commit SHA`, or as told",
    "/rename NAME": "name the thread",
    "/status": "show the thread's settings and tokens",
    "/quit": "leave; a running turn goes on",
}
_KEYS = {
    "!COMMAND": "run it yourself, outside the sandbox; the model sees the output",
    "Enter": "send; during a turn, this steers it",
    "Alt-Enter, \\ Enter": "begin a new line",
    "Up, Down, Ctrl-R": "go through or search what you typed before",
    "Ctrl-X Ctrl-E": "write in $EDITOR",
    "Ctrl-C": "interrupt the turn, or else clear the input",
    "Ctrl-D": "leave; a running turn goes on",
}
_POLICIES = ("untrusted", "on-request", "never")


def columns(rows: Iterable[tuple[str, str]], width: int = 24) -> Block:
    """Lays out names with their texts, in two columns."""
    return [Hanging(Text(name.ljust(width), "cyan"), plain(text)) for name, text in rows]


async def _help(thread: OpenThread, _: str) -> Block:
    return columns((SUMMARIES | _KEYS).items())


async def _model(thread: OpenThread, words: str) -> Block:
    if len(given := words.split()) > 2:
        raise InvalidInputError("/model takes a name and perhaps an effort, as in /model gpt-5.5 high.")
    provider = thread.settings["modelProvider"]
    await thread.change(model=given[0] if given else None)
    if given:
        has_moved = thread.settings["modelProvider"] != provider
        thread.next_effort = given[1] if len(given) == 2 else None if has_moved else thread.next_effort
        where = f", at {thread.settings['modelProvider']}" if has_moved else ""
        return [note(f"From the next turn, the model is {thread.model}{where}.")]
    asked = {"modelProvider": thread.settings["modelProvider"], "otherProviders": True}
    rows = [(each["model"], _about_model(each)) for each in (await thread.server.request("model/list", asked))["data"]]
    return [
        note(f"The model is {thread.model}. /model NAME takes one of these, or any other that the provider has."),
        *columns(rows, max((len(name) for name, _ in rows), default=0) + 2),
    ]


def _about_model(listed: Mapping[str, Any]) -> str:
    efforts = ", ".join(each["reasoningEffort"] for each in listed["supportedReasoningEfforts"][1:])
    return "; ".join(filter(None, (listed.get("modelProvider"), efforts)))


async def _permissions(thread: OpenThread, words: str) -> Block:
    modes = f"sandboxes: {', '.join(SANDBOXES.values())}; approvals: {', '.join(_POLICIES)}"
    change: dict[str, object] = {}
    profiles = [each["id"] for each in (await thread.server.request("permissionProfile/list", {}))["data"]]
    if own := [name for name in profiles if not name.startswith(":")]:
        modes += f"; profiles: {', '.join(own)}"
    for written in words.split():
        if written in profiles:
            change["config"] = {"default_permissions": written}
            continue
        if (word := written.lower()) not in (*_POLICIES, *SANDBOXES.values()):
            raise InvalidInputError(f"There is no mode {word[:50]!r}. The {modes}.")
        change["approvalPolicy" if word in _POLICIES else "sandbox"] = word
    await thread.change(**change)
    profile = f" under the profile {thread.profile}" if thread.profile else ""
    now = f"the sandbox is {thread.sandbox}{profile}, and approvals are {thread.settings['approvalPolicy']}"
    return [note(f"From the next turn, {now}." if change else f"Now {now}. /permissions takes these {modes}.")]


async def _compact(thread: OpenThread, _: str) -> Block:
    await thread.request("thread/compact/start")
    return []


async def _review(thread: OpenThread, words: str) -> Block:
    match words.split():
        case []:
            target = {"type": "uncommittedChanges"}
        case ["base", branch]:
            target = {"type": "baseBranch", "branch": branch}
        case ["commit", sha]:
            target = {"type": "commit", "sha": sha}
        case _:
            target = {"type": "custom", "instructions": words}
    await thread.request("review/start", target=target)
    return []


async def _rename(thread: OpenThread, name: str) -> Block:
    if not name:
        raise InvalidInputError("/rename takes the new name, as in /rename flaky test.")
    await thread.request("thread/name/set", name=name)
    thread.name = name
    return []


async def _status(thread: OpenThread, _: str) -> Block:
    await thread.change()
    servers = (await thread.server.request("moorage/status"))["servers"]
    rows = {
        "Thread": thread.id,
        "Name": thread.name,
        "Directory": from_home(thread.settings["cwd"]),
        "Model": f"{thread.model} ({thread.settings['modelProvider']})",
        "Sandbox": thread.sandbox,
        "Approvals": thread.settings["approvalPolicy"],
        "Servers": ", ".join(f"{each['name']} ({each['state']})" for each in servers if thread.id in each["holders"]),
    }
    if usage := thread.transcript.usage:
        rows["Tokens"] = "{inputTokens:,} in ({cachedInputTokens:,} cached), {outputTokens:,} out".format_map(
            usage["total"]
        )
    return columns(((name, text) for name, text in rows.items() if text), 11)


ACTIONS: dict[str, Callable[[OpenThread, str], Awaitable[Block]]] = {
    "help": _help,
    "model": _model,
    "permissions": _permissions,
    "approvals": _permissions,
    "compact": _compact,
    "review": _review,
    "rename": _rename,
    "status": _status,
}
