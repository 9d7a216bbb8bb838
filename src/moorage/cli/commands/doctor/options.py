"""The options and help of `moorage doctor`."""

from moorage.cli.args.parser import Parser


def add_options(parser: Parser) -> None:
    parser.details = (
        "It says how to fix what it finds, and exits with 1 if a check failed. It sends the model one small request, "
        "which may be billed."
    )
    parser.add_argument("--json", action="store_true", help="print JSON")
