"""`moorage mcp-server`: serving the agent as two MCP tools, on stdio."""

from moorage.cli.connect.stdio import serve_stdio
from moorage.client.link import DaemonCaller

TYPE_CHECKING = False
if TYPE_CHECKING:
    from argparse import Namespace

    from moorage.cli.args.parser import Parser


def add_options(parser: "Parser") -> None:
    parser.details = "It speaks MCP on stdio, so that another agent can hand work to this one."
    parser.examples = ["claude mcp add moorage -- moorage mcp-server"]


def run(options: "Namespace") -> int:
    return serve_stdio(DaemonCaller("mcp-server", options.profile, options.overrides), options.no_daemon)
