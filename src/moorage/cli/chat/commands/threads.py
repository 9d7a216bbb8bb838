"""The commands that start, switch, name and leave threads."""

from pathlib import Path

from moorage.cli.chat.commands.base import Chat, Command
from moorage.cli.chat.recent import Opened, resume
from moorage.cli.chat.thread import OpenThread
from moorage.cli.connect.threads import find_or_import
from moorage.cli.ui.items import Block
from moorage.cli.ui.styled import note
from moorage.domain.errors import InvalidInputError, NotFoundError


async def _new(chat: Chat, words: str) -> Block:
    """Moves the chat to a new thread, with the model and permissions of the present one."""
    old = chat.thread
    kept = {key: old.settings[key] for key in ("model", "modelProvider", "approvalPolicy")} | _place(old, words)
    kept |= {"config": {"default_permissions": old.profile}} if old.profile else {"sandbox": old.sandbox}

    async def start() -> Opened:
        thread = await chat.server.start_thread(extra=kept | {"ephemeral": old.is_ephemeral})
        if not old.profile and (policy := old.settings["sandbox"]).get("writableRoots"):  # as from --add-dir
            await chat.server.request("moorage/settings/update", {"threadId": thread.id, "sandboxPolicy": policy})
        return Opened(thread)

    await chat.switcher.move(start)
    chat.thread.next_effort = old.effort
    return []


def _place(old: OpenThread, words: str) -> dict[str, object]:
    """Gives the parameters for where a new thread works: where the old one does, unless the words say otherwise."""
    cwd = in_main = old.settings["cwd"]
    if old.worktree and Path(cwd).is_relative_to(old.worktree.path):
        same = Path(old.worktree.project, Path(cwd).relative_to(old.worktree.path))
        in_main = str(same) if same.is_dir() else old.worktree.project
    match words.split():
        case []:
            return {"cwd": cwd, "worktree": False}
        case ["main"]:
            return {"cwd": in_main, "worktree": False}
        case ["worktree" | "--worktree", *name] if len(name) < 2:
            return {"cwd": in_main, "worktree": name[0] if name else True}
    raise InvalidInputError("/new takes `worktree`, `worktree NAME`, `main` for the main checkout, or nothing.")


async def _resume(chat: Chat, words: str) -> Block:
    """Moves to the thread that the words name, or else to one that is picked, with the words as the search."""
    try:
        if thread_id := await _named(chat, words) or await chat.switcher.pick(words):
            await go_to(chat, thread_id)
    finally:
        chat.switcher.give_draft_back(chat.thread.id)
    return []


async def _named(chat: Chat, words: str) -> str | None:
    if not words:
        return None
    try:
        thread, is_archived = await find_or_import(chat.server, words)
    except (NotFoundError, InvalidInputError):
        return None
    if is_archived:
        await chat.server.request("thread/unarchive", {"threadId": thread.id})
        chat.thread.transcript.print([note("That thread was archived, and is no longer.")])
    return thread.id


async def _next(chat: Chat, _: str) -> Block:
    try:
        if row := chat.board.next_in_need():
            await go_to(chat, row.id)
        else:
            chat.screen.hint("No other thread needs you. Ctrl-T lists them all.")
    finally:
        chat.switcher.give_draft_back(chat.thread.id)
    return []


async def go_to(chat: Chat, thread_id: str) -> None:
    if thread_id != chat.thread.id:
        await chat.switcher.move(lambda: resume(chat.server, thread_id, {}))


async def _fork(chat: Chat, name: str) -> Block:
    old = chat.thread
    if old.transcript.is_empty:
        raise InvalidInputError("This thread has nothing to copy yet. Send a message first.")
    if old.is_ephemeral:
        raise InvalidInputError("This thread is not stored, so it has no copies. /new starts another.")

    async def fork() -> Opened:
        copy = await chat.server.fork_thread(old.id, include_turns=False)
        await chat.server.request("thread/name/set", {"threadId": copy.id, "name": name or f"{old.title} (fork)"})
        return await resume(chat.server, copy.id, {})

    await chat.switcher.move(fork)
    chat.thread.next_effort = old.next_effort
    return [note("This is a copy of the thread. Both work on the same files.")]


async def _rename(chat: Chat, name: str) -> Block:
    thread = chat.thread
    if not name:
        raise InvalidInputError("/rename takes the new name, as in /rename flaky test.")
    await thread.request("thread/name/set", name=name)
    thread.name = name
    return []


async def _quit(chat: Chat, _: str) -> Block:
    chat.screen.leave()
    return []


COMMANDS = [
    Command(
        "new",
        "[worktree [NAME]]",
        "start another thread, here or in a new worktree; `main` leaves a worktree",
        _new,
        ("clear",),
    ),
    Command("resume", "[ID or WORDS]", "switch to another thread; this one goes on", _resume, ("threads",)),
    Command("next", "", "switch to the next thread that needs you", _next),
    Command("fork", "[NAME]", "go on in a copy of this thread", _fork),
    Command("rename", "NAME", "name the thread", _rename),
    Command("quit", "", "leave; a running turn goes on", _quit, ("exit",)),
]
