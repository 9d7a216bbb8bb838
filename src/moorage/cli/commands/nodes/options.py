"""The options and help of `moorage nodes`."""

from moorage.cli.args.parser import Parser


def add_options(parser: Parser) -> None:
    parser.details = (
        "It reads the database that `store` names in config.toml, and starts no daemon. A node is up, draining, or "
        "lost once its lease has run out."
    )
    parser.add_argument("--json", action="store_true", help="print JSON")
