"""The options and help of `moorage resume`."""

from argparse import SUPPRESS

from moorage.cli.args.common_arguments import THREAD_HELP
from moorage.cli.args.parser import Parser
from moorage.cli.args.thread_options import add_chat_options


def add_options(parser: Parser) -> None:
    parser.details = "With no ID it lists this directory's threads, those that need you first. Type to search."
    parser.examples = ["moorage resume", "moorage resume 3f9c2a71", 'moorage resume --last "Now add a test"']
    parser.open_ended = "prompt"
    parser.add_argument("thread", nargs="?", metavar="ID", help=THREAD_HELP)
    parser.add_argument("prompt", nargs="*", metavar="PROMPT", help="a message to send at once")
    parser.add_argument("--last", action="store_true", help="take the latest thread, without a list or an ID")
    parser.add_argument("--all", action="store_true", help="choose among the threads of every directory")
    # Codex's flag, for threads that moorage never leaves out.
    parser.add_argument("--include-non-interactive", action="store_true", help=SUPPRESS)
    add_chat_options(parser, is_new_thread=False)
