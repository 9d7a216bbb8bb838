"""Blocking conversations with the daemon, and the requests that several commands make in one."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import closing, contextmanager

from moorage.cli.connect.in_process import in_process
from moorage.cli.connect.reach import reach_daemon
from moorage.cli.ui.terminal import remark
from moorage.client.conversation import Conversation, conversing
from moorage.client.link import DaemonCaller, connect_if_running
from moorage.domain.errors import MoorageError
from moorage.home import find_home


@contextmanager
def open_conversation(
    options: Namespace, client_name: str, *, no_daemon: bool, experimental: bool = False
) -> Iterator[Conversation]:
    """Opens a conversation for the length of a command: with the daemon, or with a moorage inside this process."""
    caller = DaemonCaller("app-server", options.profile, options.overrides)
    reached = reach_daemon(caller, no_daemon)
    with (
        closing(reached) if reached else in_process(caller) as sock,
        conversing(sock, client_name, experimental=experimental) as conversation,
    ):
        yield conversation


def reload_servers(options: Namespace) -> None:
    """Tells a running daemon that the command has changed which servers there are. A failure is only a warning."""
    try:
        if sock := connect_if_running(find_home(), DaemonCaller("app-server", options.profile, options.overrides)):
            with closing(sock):
                Conversation(sock, "moorage-mcp").call("config/mcpServer/reload", {})
    except MoorageError as error:
        remark(f"warning: Threads that are already loaded keep their servers for now. {error}")


def withheld_tools(conversation: Conversation) -> dict[str, dict[str, str]]:
    """Returns, for each server, the tools that the model is not offered, with the reasons."""
    found: dict[str, dict[str, str]] = {}
    for row in conversation.call("moorage/status", {})["servers"]:
        found.setdefault(row["name"], {}).update(row["withheld"])
    return found
