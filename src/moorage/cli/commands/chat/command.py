"""`moorage chat`, and what `moorage attach` shares with it."""

import asyncio
import os
import sys
from argparse import Namespace
from collections.abc import Awaitable, Callable
from pathlib import Path

from moorage.cli.commands.chat.chat import Chat
from moorage.cli.commands.chat.questions import Questions
from moorage.cli.commands.chat.screen import Screen
from moorage.cli.connect.reach import reach_daemon
from moorage.cli.connect.threads import reached
from moorage.client import AppServer, Thread
from moorage.client.link import Caller
from moorage.domain.errors import ConfigError, InvalidInputError
from moorage.home import find_home


def run(options: Namespace) -> int:
    return converse(options, _start, " ".join(options.prompt).strip())


def converse(options: Namespace, open_thread: Callable[[AppServer], Awaitable[Thread]], prompt: str = "") -> int:
    if not (sys.stdin.isatty() and sys.stdout.isatty()) or os.environ.get("TERM") == "dumb":
        raise InvalidInputError(
            f"`moorage {options.command}` needs a terminal that can move its cursor. Without one, use `moorage exec` "
            "or `moorage threads show`."
        )

    # Only here can it be seen that the daemon is of no use to this process, whose turns then end with it.
    if sock := reach_daemon(Caller("app-server"), options.no_daemon):
        sock.close()
    options.no_daemon = sock is None

    async def talk() -> None:
        screen = Screen()
        questions = Questions(screen)
        async with reached(options, on_approval=questions.approve, on_request=questions.serve) as server:
            thread = await open_thread(server)
            await Chat(server, screen, questions, thread, has_daemon=not options.no_daemon).run(prompt)

    asyncio.run(talk())
    return 0


async def _start(server: AppServer) -> Thread:
    thread = await server.start_thread()
    if not thread.raw["model"]:
        from moorage.config.layers import FILE_NAME  # slow to import, and needed only now
        from moorage.providers.registry import NO_MODEL

        raise ConfigError(NO_MODEL.format(Path(find_home(), FILE_NAME)))
    return thread
