"""`moorage attach`: a chat in a thread that exists, whichever client began it."""

from argparse import Namespace
from functools import partial

from moorage.cli.chat.recent import Opened
from moorage.cli.chat.start import join, run_chat
from moorage.cli.connect.threads import find_or_import, latest_here
from moorage.client import AppServer


def run(options: Namespace) -> int:
    return run_chat(options, partial(_resume, options))


async def _resume(options: Namespace, server: AppServer) -> Opened:
    if options.thread is None:
        thread, is_archived = await latest_here(server), False
    else:
        thread, is_archived = await find_or_import(server, options.thread)
    return await join(options, server, thread.id, is_archived=is_archived)
