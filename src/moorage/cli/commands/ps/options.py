"""The options and help of `moorage ps`."""

from moorage.cli.args.parser import Parser


def add_options(parser: Parser) -> None:
    parser.details = (
        "For each MCP server: its process, its memory, who holds it, and whether it is shared. For each background "
        "command: its ports, its memory and its last output. It starts nothing."
    )
    parser.add_argument("--stop", metavar="ID", help="stop the background command with this id")
    parser.add_argument("--json", action="store_true", help="print JSON")
