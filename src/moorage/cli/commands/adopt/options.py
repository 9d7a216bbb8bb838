"""The options and help of `moorage adopt`."""

from moorage.cli.args.common_arguments import add_agent_sources
from moorage.cli.args.parser import Parser


def add_options(parser: Parser) -> None:
    parser.details = (
        "It rewrites the MCP configuration of Claude Code, Codex, Cursor and others, so that their windows share "
        "servers. It shows a diff, asks, and keeps a backup."
    )
    parser.examples = ["moorage adopt --dry-run", "moorage adopt claude-code cursor", "moorage adopt --undo"]
    add_agent_sources(parser)
    parser.add_argument("-y", "--yes", action="store_true", help="write without being asked")
    parser.add_argument("--undo", action="store_true", help="put the entries back, and keep edits made since")
