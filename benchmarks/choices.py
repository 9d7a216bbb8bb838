"""The command line of a benchmark that has scenarios."""

from argparse import ArgumentParser, Namespace
from collections.abc import Collection


def read_choices(parser: ArgumentParser, scenarios: Collection[str], sized: str) -> Namespace:
    """Adds `scenarios` and `size` to the parser's own options. `sized` says what the size counts."""
    names = ", ".join(scenarios)
    parser.add_argument("scenarios", nargs="*", metavar="SCENARIO", help=f"{names}; by default all")
    parser.add_argument("--size", type=int, help=f"how many {sized}; at least 2")
    options = parser.parse_args()
    if unknown := set(options.scenarios) - set(scenarios):
        parser.error(f"there is no scenario {min(unknown)!r}; choose from {names}")
    if options.size is not None and options.size < 2:
        parser.error("--size must be at least 2")
    options.scenarios = options.scenarios or [*scenarios]
    return options
