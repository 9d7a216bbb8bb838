"""Runs `moorage chat`, which is a chat in a new thread."""

from argparse import Namespace
from functools import partial
from pathlib import Path

from moorage.cli.chat.recent import Opened
from moorage.cli.chat.start import run_chat
from moorage.client import AppServer
from moorage.domain.errors import ConfigError
from moorage.home import find_home


def run(options: Namespace) -> int:
    return run_chat(options, partial(_start, options), " ".join(options.prompt).strip())


async def _start(options: Namespace, server: AppServer) -> Opened:
    thread = await server.start_thread(worktree=options.worktree, extra={"ephemeral": options.ephemeral})
    if not thread.raw["model"]:
        from moorage.config.layers import FILE_NAME  # slow to import, and needed only now
        from moorage.providers.factory import NO_MODEL

        raise ConfigError(NO_MODEL.format(Path(find_home(), FILE_NAME)))
    return Opened(thread)
