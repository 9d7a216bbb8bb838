"""`moorage mcp-server`."""

from argparse import Namespace

from moorage.cli.stdio import serve_stdio
from moorage.client.link import Caller


def run(options: Namespace) -> int:
    return serve_stdio(Caller("mcp-server", options.profile, options.overrides), options.no_daemon)
