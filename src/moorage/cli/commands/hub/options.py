"""The options and help of `moorage hub`."""

from moorage.cli.args.parser import Parser


def add_options(parser: Parser) -> None:
    parser.details = (
        "It is itself an MCP server on stdio: give it to the other agent as a server's command, or let `moorage "
        "adopt` do that."
    )
    parser.examples = [
        "moorage hub",
        "moorage hub git",
        "moorage hub --name time -- uvx mcp-server-time",
        "moorage hub --url",
    ]
    parser.wraps_a_command = True
    parser.usage = "%(prog)s [OPTIONS] [NAME]\n       %(prog)s [OPTIONS] -- COMMAND [ARGS ...]"
    add = parser.add_argument
    add("server", nargs="?", metavar="NAME", help="one configured server; the default is all of them")
    add("--search", action="store_true", help="offer a search tool and a call tool, instead of every tool")
    add("--url", action="store_true", help="print the URL and token for HTTP instead, and keep the daemon running")
    add("--new-token", action="store_true", help="with --url: replace the token, which shuts out all who have it")
    add = parser.add_argument_group("for a command after --").add_argument
    add("--name", help="what to call it in `moorage ps` and in logs")
    add("--env", metavar="A,B", action="append", help="pass it only these variables and the standard ones")
