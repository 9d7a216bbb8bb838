"""Runs `moorage hub`: checks its arguments, and then relays stdio to the daemon's hub."""

import sys

from moorage.cli.connect.stdio import serve_stdio
from moorage.client.link import DaemonCaller
from moorage.domain.errors import InvalidInputError
from moorage.home import foreign_python_path

TYPE_CHECKING = False
if TYPE_CHECKING:
    from argparse import Namespace


def run(options: "Namespace") -> int:
    command: list[str] | None = options.wrapped
    if command is not None and (not command or options.server):
        raise InvalidInputError("Give either a server's name, or its command after --: moorage hub -- COMMAND ARGS...")
    if not command and (options.name is not None or options.env is not None):
        raise InvalidInputError("--name and --env are for a wrapped command: moorage hub --env A,B -- COMMAND ARGS...")
    if options.search and (command or options.server):
        raise InvalidInputError("--search is for the hub of all servers. Leave out the name or the command.")
    if options.url:
        from moorage.cli.commands.hub import url as hub_url

        return hub_url.run(options)
    if options.new_token:
        raise InvalidInputError("--new-token is for the hub over HTTP. Run `moorage hub --url --new-token`.")
    names = None if options.env is None else [name.strip() for each in options.env for name in each.split(",")]
    if names and any("=" in name for name in names):
        raise InvalidInputError("--env takes names only, such as --env A,B. Put the values into the entry's env.")
    if command:  # what the server's entry has put there must not stand in for moorage's own modules
        sys.path.sort(key=foreign_python_path().__contains__)
    call = [options.name, names, command or [], options.server, options.search]
    return serve_stdio(DaemonCaller("hub", options.profile, options.overrides, call), options.no_daemon)
