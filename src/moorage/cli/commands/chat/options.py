"""The options of `moorage chat`, `attach` and `threads`."""

from argparse import SUPPRESS, ArgumentTypeError
from collections.abc import Callable

from moorage.cli.args.parser import Parser

_THREAD = "a thread's name, its id, or the end of its id as `moorage threads` shows it"


def add_options(command: str, parser: Parser, add_shared: Callable[[Parser], None]) -> None:
    if command == "chat":
        parser.add_argument("prompt", nargs="*", metavar="PROMPT", help="the first message")
    elif command == "attach":
        parser.add_argument("thread", nargs="?", metavar="ID", help=f"{_THREAD}; else this directory's latest")
    else:
        _add_actions(parser, add_shared)


def _add_actions(parser: Parser, add_shared: Callable[[Parser], None]) -> None:
    # Without defaults, since an action's would replace what was given before it.
    def add_filters(to: Parser) -> None:
        add = to.add_argument_group("which threads", argument_default=SUPPRESS).add_argument
        add("--here", action="store_true", help="only those of this directory")
        add("--archived", action="store_true", help="only the archived ones")
        add("-n", "--limit", metavar="N", type=_count, help="at most this many: 30 unless given, and 0 for all")
        add("--json", action="store_true", help="print JSON")

    def action(name: str, text: str) -> Parser:
        added = actions.add_parser(name, help=text, description=text)
        add_shared(added)
        return added

    add_filters(parser)
    parser.set_defaults(here=False, archived=False, limit=30, json=False)
    actions = parser.add_actions(required=False)
    add_filters(action("list", "list threads, the latest first; this is the default"))
    search = action("search", "find the threads, archived ones too, whose messages have all these words")
    search.add_argument("words", nargs="+", metavar="WORD", help="what to look for, in any order and any case")
    add_filters(search)
    for name, text in (("show", "print a thread as chat shows it"), ("export", "write a whole thread as Markdown")):
        add = action(name, text).add_argument
        add("thread", metavar="ID", help=_THREAD)
        add("--json", action="store_true", default=SUPPRESS, help="print JSON instead")
        if name == "export":
            add("-o", "--output", metavar="FILE", help="write to this new file, and not to stdout")
    for name, text in (
        ("archive", "put threads away, and interrupt their turns"),
        ("unarchive", "bring archived threads back"),
        ("delete", "delete threads for good"),
    ):
        add = action(name, text).add_argument
        add("threads", nargs="+", metavar="ID", help=_THREAD)
        if name == "delete":
            add("-y", "--yes", action="store_true", help="delete without being asked")


def _count(text: str) -> int:
    if not text.isdecimal():
        raise ArgumentTypeError("takes a whole number, or 0 for all")
    return int(text)
