"""The command lines of `moorage adopt` and `moorage mcp import`."""

from argparse import SUPPRESS, ArgumentParser


def add_options(_: str, parser: ArgumentParser, __: object) -> None:
    _add_sources(parser)
    parser.add_argument("-y", "--yes", action="store_true", help="write without being asked")
    parser.add_argument("--undo", action="store_true", help="put the entries back, and keep edits made since")


def describe_import(parser: ArgumentParser) -> None:
    _add_sources(parser)
    parser.add_argument("--force", action="store_true", help="replace servers of the same names")
    parser.add_argument("-y", "--yes", action="store_true", help=SUPPRESS)  # it never asks, unlike `adopt`


def _add_sources(parser: ArgumentParser) -> None:
    parser.add_argument(
        "agents",
        nargs="*",
        metavar="AGENT",
        help="claude-code, claude-desktop, codex, cursor, vscode, gemini, qwen, zed or opencode; the default is all",
    )
    parser.add_argument(
        "--file", action="append", default=[], metavar="PATH", help="an agent's configuration file; may be repeated"
    )
    parser.add_argument("--dry-run", action="store_true", help="only show what would change")
