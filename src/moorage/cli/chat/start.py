"""Starting a chat: checking the terminal, reaching moorage and opening the thread."""

import asyncio
import os
import sys
from argparse import Namespace
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from typing import Any

from moorage.cli.args.thread_options import add_overrides, with_added_roots
from moorage.cli.chat.chat import TerminalChat
from moorage.cli.chat.questions import ChatQuestions
from moorage.cli.chat.recent import Opened, resume
from moorage.cli.chat.screen import Screen
from moorage.cli.chat.sending.images import mention
from moorage.cli.connect.reach import reach_daemon
from moorage.cli.connect.threads import spawn_app_server, watching_daemon
from moorage.cli.settings import named_settings, read_config
from moorage.cli.ui.terminal import remark
from moorage.client import AppServer
from moorage.client.link import DaemonCaller
from moorage.config.tui import TuiSettings
from moorage.domain.errors import ConfigError, InvalidInputError

_FIELDS = {"model": "model", "approval_policy": "approvalPolicy", "sandbox_mode": "sandbox"}


def run_chat(options: Namespace, open_thread: Callable[[AppServer], Awaitable[Opened]], prompt: str = "") -> int:
    """Runs a chat in the thread that `open_thread` gives, and returns the exit code."""
    if not (sys.stdin.isatty() and sys.stdout.isatty()) or os.environ.get("TERM") == "dumb":
        raise InvalidInputError(
            f"`moorage {options.command}` needs a terminal that can move its cursor. Without one, use `moorage exec` "
            "or `moorage threads show`."
        )

    add_overrides(options)
    images = "".join(f"{mention(path)} " for path in options.image)
    prompt, draft = (f"{prompt} {images}".rstrip(), "") if prompt else ("", images)

    # Only here can it be seen that the daemon is of no use to this process, whose turns then end with it.
    if sock := reach_daemon(DaemonCaller("app-server"), options.no_daemon):
        sock.close()
    options.no_daemon = sock is None

    async def talk() -> None:
        keeps_history, tui = _settings(options)
        screen = Screen(keeps_history=keeps_history and not getattr(options, "ephemeral", False), draft=draft)
        questions = ChatQuestions(screen)
        async with AsyncExitStack() as stack:
            async with watching_daemon(options):  # until the chat has the screen, and watches by itself
                spawning = spawn_app_server(options, on_approval=questions.approve, on_request=questions.serve)
                opened = await open_thread(server := await stack.enter_async_context(spawning))
                if options.add_dir:
                    await _add_directories(server, opened.thread.id, options)
            await TerminalChat(server, screen, questions, opened, tui, has_daemon=not options.no_daemon).run(prompt)

    asyncio.run(talk())
    return 0


async def _add_directories(server: AppServer, thread_id: str, options: Namespace) -> None:
    settings = await server.request("thread/resume", {"threadId": thread_id, "excludeTurns": True})
    if (policy := with_added_roots(settings["sandbox"], options))["type"] == "readOnly":
        remark("warning: --add-dir has no effect in the read-only sandbox. Add -s workspace-write.")
    elif policy != settings["sandbox"]:
        await server.request("moorage/settings/update", {"threadId": thread_id, "sandboxPolicy": policy})


async def join(options: Namespace, server: AppServer, thread_id: str, *, is_archived: bool = False) -> Opened:
    """Opens a thread for a chat, with the settings that the command line names."""
    if is_archived:
        await server.request("thread/unarchive", {"threadId": thread_id})
        remark("The thread was archived, and is no longer.")
    return await resume(server, thread_id, _changes(options))


def _changes(options: Namespace) -> dict[str, Any]:
    """Returns the parameters of thread/resume for the settings that this command names.

    A thread keeps its other settings. Null takes the configured value.
    """
    if not (options.overrides or options.profile):
        return {}
    named = named_settings(read_config(options), options.profile)
    changes = {field: named.pop(key) for key, field in _FIELDS.items() if key in named}
    return changes | ({"config": dict.fromkeys(named)} if named else {})


def _settings(options: Namespace) -> tuple[bool, TuiSettings]:
    """Returns whether the input's history is kept, and how to call for the person."""
    try:
        config = read_config(options)
    except ConfigError:  # the daemon reports it
        return False, TuiSettings()
    return config.keeps_input_history, config.tui()
