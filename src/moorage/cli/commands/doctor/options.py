"""The options and help of `moorage doctor`."""

from moorage.cli.args.parser import Parser


def add_options(parser: Parser) -> None:
    parser.details = (
        "It says how to fix what it finds, and exits with 1 if a check failed. "
        "It sends nothing to the model's provider unless you give --model."
    )
    parser.add_argument("--json", action="store_true", help="print JSON")
    # This takes the long flag from the shared option, which keeps -m.
    parser.add_argument_group("trying the model", conflict_handler="resolve").add_argument(
        "--model",
        dest="tried_model",
        nargs="?",
        const="",
        metavar="MODEL",
        help="try a tool call, an image and a resume with the configured model, or this one; it spends a few tokens",
    )
