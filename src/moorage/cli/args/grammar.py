"""The command line's grammar."""

import os
from argparse import SUPPRESS, Action, ArgumentParser, Namespace
from collections.abc import Collection, Sequence
from importlib import import_module

from moorage import __version__
from moorage.cli.args.parser import SHARED_TITLE, Parser
from moorage.cli.args.summaries import COMMANDS
from moorage.client import bare_json

_TAKE_A_VALUE = (
    *("-c", "-m", "-s", "-a", "-p", "-C"),
    *("--config", "--model", "--sandbox", "--ask-for-approval", "--enable", "--disable", "--profile", "--cd"),
)
_SANDBOXES = ("read-only", "workspace-write", "danger-full-access")
_OPTIONS = {"chat": "chat", "attach": "chat", "threads": "chat", "exec": "exec", "mcp": "mcp", "adopt": "adopt"}
"""Which module has a command's options, if args/options.py does not."""


class _Shared:
    """Options that may stand before or after the subcommand, gathered in the order given."""

    def __init__(self) -> None:
        self.overrides: list[str] = []

    def add_to(self, parser: ArgumentParser) -> None:
        group = parser.add_argument_group(SHARED_TITLE)
        for flags, metavar, template, text in (
            (("-c", "--config"), "KEY=VALUE", "", "override a key of config.toml; the value is TOML, or else text"),
            (("-m", "--model"), "MODEL", "model={quoted}", "the model to use"),
            (("-s", "--sandbox"), "MODE", "sandbox_mode={quoted}", f"the sandbox: {', '.join(_SANDBOXES)}"),
            (
                ("-a", "--ask-for-approval"),
                "POLICY",
                "approval_policy={quoted}",
                "when to ask: untrusted, on-request or never",
            ),
            (("--enable",), "FEATURE", "features.{plain}=true", "the same as -c features.FEATURE=true"),
            (("--disable",), "FEATURE", "features.{plain}=false", "the same as -c features.FEATURE=false"),
        ):
            action = _override_action(self.overrides, template)
            choices = _SANDBOXES if metavar == "MODE" else None
            group.add_argument(*flags, metavar=metavar, action=action, choices=choices, default=SUPPRESS, help=text)
        group.add_argument("-p", "--profile", metavar="NAME", default=SUPPRESS, help="use this profile of config.toml")
        group.add_argument("-C", "--cd", metavar="DIR", default=SUPPRESS, help="work in this directory")
        group.add_argument(
            "--no-daemon", action="store_true", default=SUPPRESS, help="run everything in this one process"
        )


def _override_action(overrides: list[str], template: str) -> type[Action]:
    class Override(Action):
        def __call__(self, parser: ArgumentParser, _: Namespace, value: object, __: str | None = None) -> None:
            if not template and not ("=" in str(value) and str(value).partition("=")[0].strip()):
                parser.error("-c takes KEY=VALUE, such as -c model=gpt-5.5")
            overrides.append((template or "{plain}").format(plain=value, quoted=bare_json.dumps(value)))

    return Override


def whole_grammar() -> Parser:
    return _grammar(COMMANDS, _Shared())


def _grammar(words: Collection[str], shared: _Shared) -> Parser:
    """With only the commands that are among these words, since each would slow the start of all the others."""
    parser = Parser(
        prog="moorage",
        usage="%(prog)s [OPTIONS] [COMMAND ...]",
        description="run coding-agent threads for every client, on one shared pool of MCP servers",
    )
    parser.add_argument("-V", "--version", action="version", version=f"moorage {__version__}", help="show the version")
    shared.add_to(parser)
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", prog="moorage", help=SUPPRESS)
    for name, text in COMMANDS.items():
        if name in words:
            shared.add_to(command := commands.add_parser(name, description=text))
            package = f"commands.{_OPTIONS[name]}" if name in _OPTIONS else "args"
            module = import_module(f"moorage.cli.{package}.options")
            module.add_options(name, command, shared.add_to)
    return parser


def _command_in(arguments: Sequence[str]) -> str | None:
    """The first word that is neither an option nor the value of one."""
    words = iter(arguments)
    for word in words:
        if not word.startswith("-"):
            return word
        if word in _TAKE_A_VALUE or (len(word) > 2 and any(flag.startswith(word) for flag in _TAKE_A_VALUE)):
            next(words, None)  # argparse also takes the start of a long flag
    return None


def parse(arguments: Sequence[str]) -> Namespace:
    shared, wrapped = _Shared(), None
    name = _command_in(arguments)
    if name == "hub" and "--" in arguments:
        end = arguments.index("--")
        arguments, wrapped = arguments[:end], [*arguments[end + 1 :]]  # which may hold any word, another -- too
    parser = _grammar(arguments, shared)
    if name == "exec":
        arguments = import_module("moorage.cli.commands.exec.options").with_a_flag_for_each_image(arguments)

    options, rest = parser.parse_known_args(arguments, Namespace(profile=None, cd=None, no_daemon=False))
    is_call = options.command == "mcp" and options.action == "call"
    if rest and (
        not (is_call or options.command in ("exec", "chat"))
        or any(word.startswith("-") and " " not in word for word in rest)
    ):
        command = parser.below.get(options.command, parser)
        command.below.get(getattr(options, "action", ""), command).refuse_words(rest)
    if rest:  # words that follow an option
        (options.words if is_call else options.prompt).extend(rest)
    options.overrides, options.wrapped = shared.overrides, wrapped
    if options.command is None and os.isatty(0) and os.isatty(1):
        options.command, options.prompt = "chat", []
    if options.command is None:
        parser.print_help()
        parser.exit(2)
    if options.cd:
        if "MOORAGE_HOME" in os.environ:
            from moorage.home import find_home

            os.environ["MOORAGE_HOME"] = find_home()  # a relative one is meant from where the command was typed
        try:
            os.chdir(options.cd)
        except OSError as error:
            parser.error(f"cannot work in {options.cd}: {error.strerror}")
    return options
