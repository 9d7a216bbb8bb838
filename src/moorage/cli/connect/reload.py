"""Telling a running daemon that a command has changed which servers there are."""

from argparse import Namespace
from contextlib import closing

from moorage.cli.ui.terminal import remark
from moorage.client import link
from moorage.client.conversation import Conversation
from moorage.domain.errors import MoorageError
from moorage.home import find_home


def reload_servers(options: Namespace) -> None:
    try:
        if sock := link.connect_if_running(find_home(), link.Caller("app-server", options.profile, options.overrides)):
            with closing(sock):
                Conversation(sock, "moorage-mcp").call("config/mcpServer/reload", {})
    except MoorageError as error:
        remark(f"warning: Threads that are already loaded keep their servers for now. {error}")
