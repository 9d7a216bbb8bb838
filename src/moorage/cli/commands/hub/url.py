"""`moorage hub --url`: where an agent finds the hub over HTTP."""

import os
from argparse import Namespace
from contextlib import closing
from urllib.parse import quote

from moorage.cli.settings import check_usable, read_config
from moorage.client import link
from moorage.domain.errors import DaemonError, InvalidInputError
from moorage.home import find_home


def run(options: Namespace) -> int:
    if options.no_daemon:
        raise InvalidInputError("The daemon serves the URL. Run `moorage hub --url` without --no-daemon.")
    if options.wrapped:
        raise InvalidInputError("Only configured servers have a URL. Add this one with `moorage mcp add`.")
    workspace = os.getcwd() if options.cd else None
    servers = read_config(options).servers_in(workspace or os.environ.get("HOME") or "/")
    if options.server is not None and options.server not in servers:
        raise InvalidInputError(
            f"There is no MCP server '{options.server}'; there are: {', '.join(servers) or 'none'}. "
            "For one in a repository's list, add -C DIR."
        )
    if options.server is not None:
        check_usable(servers[options.server])
    url, token = _ask(options)
    query = [*(["search"] if options.search else []), *([f"workspace={quote(workspace)}"] if workspace else [])]
    url += f"/{quote(options.server, safe='')}" if options.server else ""
    print(f"{url}?{'&'.join(query)}" if query else url)
    print(f"Authorization: Bearer {token}")
    return 0


def _ask(options: Namespace) -> tuple[str, str]:
    with closing(link.connect(find_home(), link.DaemonCaller("stay", options.profile, options.overrides))) as sock:
        word, rest = link.ask(sock, b"new-token" if options.new_token else b"hub")
    if word != "#hub":
        raise DaemonError(rest or "The daemon stopped before it gave the URL. Try again.")
    url, _, token = rest.partition(" ")
    return url, token
