"""`moorage attach`: a chat in a thread that exists, whichever client began it."""

from argparse import Namespace
from functools import partial
from typing import Any

from moorage.cli.chat.recent import Opened, resume
from moorage.cli.chat.start import run_chat
from moorage.cli.connect.threads import find_or_import, latest_here
from moorage.cli.ui.terminal import remark
from moorage.client import AppServer

_FIELDS = {"model": "model", "approval_policy": "approvalPolicy", "sandbox_mode": "sandbox"}


def run(options: Namespace) -> int:
    return run_chat(options, partial(_resume, options))


async def _resume(options: Namespace, server: AppServer) -> Opened:
    if options.thread is None:
        thread, is_archived = await latest_here(server), False
    else:
        thread, is_archived = await find_or_import(server, options.thread)
    return await join(options, server, thread.id, is_archived=is_archived)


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
    from moorage.cli.settings import named_settings, read_config  # slow to import

    named = named_settings(read_config(options), options.profile)
    changes = {field: named.pop(key) for key, field in _FIELDS.items() if key in named}
    return changes | ({"config": dict.fromkeys(named)} if named else {})
