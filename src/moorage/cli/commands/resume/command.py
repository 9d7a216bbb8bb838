"""Runs `moorage resume`, which is a chat in a thread that is named, picked or the latest."""

import os
from argparse import Namespace
from functools import partial

from moorage.cli.chat.recent import Opened
from moorage.cli.chat.start import join, run_chat
from moorage.cli.chat.switching.picker import Picker
from moorage.cli.connect.threads import find_or_import
from moorage.client import AppServer
from moorage.domain.errors import NotFoundError


class _NonePickedError(Exception):
    """The person left the picker."""


def run(options: Namespace) -> int:
    words = [options.thread or "", *options.prompt] if options.last else options.prompt
    try:
        return run_chat(options, partial(_resume, options), " ".join(words).strip())
    except _NonePickedError:
        return 0


async def _resume(options: Namespace, server: AppServer) -> Opened:
    if options.thread is not None and not options.last:
        thread, is_archived = await find_or_import(server, options.thread)
        return await join(options, server, thread.id, is_archived=is_archived)
    here = os.getcwd()
    latest = await server.list_threads(cwd=None if options.all else here, sort_key="updated_at", limit=1)
    if not (latest.threads or (await server.list_threads(limit=1)).threads):
        raise NotFoundError("There is no thread to resume. `moorage chat` starts one.")
    if options.last and not latest.threads:
        raise NotFoundError("This directory has no thread. Add --all for the latest of any directory.")
    if options.last:
        return await join(options, server, latest.threads[0].id)
    if not (picked := await Picker(server, here, shows_all=options.all or not latest.threads).run()):
        raise _NonePickedError
    return await join(options, server, picked)
