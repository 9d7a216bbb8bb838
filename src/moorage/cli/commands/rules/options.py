"""The options and help of `moorage rules`."""

from moorage.cli.args.parser import Parser


def add_options(parser: Parser) -> None:
    parser.details = "A rule lets the agent run a command or call a tool without asking."
    parser.examples = ["moorage rules list", 'moorage rules remove "git push"']
    add_action = parser.add_actions(required=True)
    add_action("list", "show every rule, with its id").add_argument("--json", action="store_true", help="print JSON")
    add_action("remove", "remove rules, to be asked again").add_argument(
        "rules", nargs="+", metavar="RULE", help="an id from the list, or what a rule of this project allows"
    )
