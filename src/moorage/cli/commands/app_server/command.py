"""Runs `moorage app-server`: as a relay on stdio, or as a listener."""

from moorage.cli.connect.stdio import serve_stdio
from moorage.client.link import DaemonCaller
from moorage.domain.errors import InvalidInputError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from argparse import Namespace


def run(options: "Namespace") -> int:
    if options.listen != "stdio://":
        from moorage.cli.commands.app_server.listen import listen  # with aiohttp, which a stdio client never loads

        return listen(options)
    if any(value is not None for name, value in vars(options).items() if name.startswith("ws_")):
        raise InvalidInputError("The --ws- options have no effect on stdio. Add --listen ws://IP:PORT.")
    return serve_stdio(DaemonCaller("app-server", options.profile, options.overrides), options.no_daemon)
