"""The commands that begin a turn."""

from moorage.cli.chat.commands.base import Chat, Command
from moorage.cli.ui.items import Block


async def _compact(chat: Chat, _: str) -> Block:
    await chat.thread.request("thread/compact/start")
    return []


async def _review(chat: Chat, words: str) -> Block:
    match words.split():
        case []:
            target = {"type": "uncommittedChanges"}
        case ["thread"]:
            target = {"type": "threadChanges"}
        case ["base", branch]:
            target = {"type": "baseBranch", "branch": branch}
        case ["commit", sha]:
            target = {"type": "commit", "sha": sha}
        case _:
            target = {"type": "custom", "instructions": words}
    await chat.thread.request("review/start", target=target)
    return []


COMMANDS = [
    Command("compact", "", "summarise the thread, to make room", _compact),
    Command(
        "review",
        "[WHAT]",
        "review uncommitted changes, this `thread`'s, `base BRANCH`, `commit SHA`, or as told",
        _review,
    ),
]
