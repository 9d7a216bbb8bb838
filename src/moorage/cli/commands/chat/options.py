"""The options and help of `moorage chat`."""

from moorage.cli.args.parser import Parser
from moorage.cli.args.thread_options import add_chat_options


def add_options(parser: Parser) -> None:
    parser.details = (
        "The agent works in this directory, in a sandbox, and asks before it leaves it. /help lists what you can "
        "type. The thread outlives the terminal, and `moorage attach` returns to it."
    )
    parser.examples = ['moorage chat "Explain this repository"', "moorage chat -s read-only -C ~/src/app"]
    parser.open_ended = "prompt"
    parser.add_argument("prompt", nargs="*", metavar="PROMPT", help="the first message")
    add_chat_options(parser, is_new_thread=True)
