"""The options and help of `moorage attach`."""

from moorage.cli.args.common_arguments import THREAD_HELP
from moorage.cli.args.parser import Parser
from moorage.cli.args.thread_options import add_chat_options


def add_options(parser: Parser) -> None:
    parser.details = "You see its history, and can answer what it is waiting for."
    parser.examples = ["moorage attach", "moorage attach 3f9c2a71"]
    parser.add_argument("thread", nargs="?", metavar="ID", help=f"{THREAD_HELP}; else this directory's latest")
    add_chat_options(parser, is_new_thread=False)
