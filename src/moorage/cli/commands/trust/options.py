"""The options and help of `moorage trust`."""

from moorage.cli.args.parser import Parser


def add_options(parser: Parser) -> None:
    parser.details = (
        "MCP servers run outside the sandbox. So until you accept a workspace, the servers that it lists do not "
        "start, and it supplies no code to your own."
    )
    add = parser.add_mutually_exclusive_group().add_argument
    add("-y", "--yes", action="store_true", help="accept the servers without being asked")
    add("--revoke", action="store_true", help="withdraw the trust in this repository")
    add("--list", action="store_true", help="show everything that is trusted")
