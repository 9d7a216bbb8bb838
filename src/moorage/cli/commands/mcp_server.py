"""`moorage mcp-server`."""

from moorage.cli.connect.stdio import serve_stdio
from moorage.client.link import Caller

TYPE_CHECKING = False
if TYPE_CHECKING:
    from argparse import Namespace


def run(options: "Namespace") -> int:
    return serve_stdio(Caller("mcp-server", options.profile, options.overrides), options.no_daemon)
