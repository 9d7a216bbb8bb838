"""The commands that start, name and leave threads."""

from moorage.cli.chat.commands.base import Chat, Command
from moorage.cli.chat.recent import Opened
from moorage.cli.chat.thread import OpenThread
from moorage.cli.ui.items import Block
from moorage.domain.errors import InvalidInputError


async def _new(chat: Chat, _: str) -> Block:
    """Moves the chat to a new thread, with the directory, model and permissions of the present one."""
    old = chat.thread
    if chat.questions.is_open:
        raise InvalidInputError("A question is waiting. Answer it first, or interrupt the turn.")
    kept = {key: old.settings[key] for key in ("model", "modelProvider", "approvalPolicy", "cwd")}
    kept |= {"config": {"default_permissions": old.profile}} if old.profile else {"sandbox": old.sandbox}
    started = await chat.server.start_thread(extra=kept)
    old.leave(turn_goes_on=True)
    chat.thread = OpenThread(chat.server, chat.screen, chat.questions, Opened(started))
    chat.thread.settings, chat.thread.next_effort = old.settings, old.effort
    await chat.server.request("thread/unsubscribe", {"threadId": old.id})
    await chat.thread.change()
    return []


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
    Command("new", "", "start another thread", _new),
    Command("rename", "NAME", "name the thread", _rename),
    Command("quit", "", "leave; a running turn goes on", _quit, ("exit",)),
]
