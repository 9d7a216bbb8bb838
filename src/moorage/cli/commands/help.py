"""`moorage help [COMMAND [ACTION]]`."""

from argparse import Namespace

from moorage.cli.args.grammar import whole_grammar


def run(options: Namespace) -> int:
    top = parser = whole_grammar()
    for topic in options.topics:
        if not parser.below:  # as in `help daemon stop`, which the command's own help covers
            break
        if topic not in parser.below:
            parser.refuse_choice("command" if parser is top else "action", topic, parser.below)
        parser = parser.below[topic]
    parser.print_help()
    return 0
