"""`moorage help [COMMAND [ACTION]]`: showing what `--help` would."""

from argparse import Namespace

from moorage.cli.args.grammar import Grammar
from moorage.cli.args.parser import Parser
from moorage.cli.command_table import COMMANDS


def add_options(parser: Parser) -> None:
    parser.examples = ["moorage help exec", "moorage help mcp add"]
    parser.add_argument("topics", nargs="*", metavar="COMMAND", help="a command, and perhaps one of its actions")


def run(options: Namespace) -> int:
    parser: Parser = Grammar(options.topics)
    if options.topics and options.topics[0] not in COMMANDS:
        parser.refuse_choice("command", options.topics[0], COMMANDS)
    for topic in options.topics:
        if not parser.below:  # as in `help daemon stop`, which the command's own help covers
            break
        if topic not in parser.below:
            parser.refuse_choice("action", topic, parser.below)
        parser = parser.below[topic]
    parser.print_help()
    return 0
