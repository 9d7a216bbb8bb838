"""The options and help of `moorage web`."""

from moorage.cli.args.parser import Parser


def add_options(parser: Parser) -> None:
    parser.details = "It prints a link that works once, within five minutes, in a browser on this machine."
    parser.add_argument("--no-open", action="store_true", help="only print the link")
