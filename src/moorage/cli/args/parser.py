"""The parser to which a command adds its options: argparse, with short usage lines, examples and suggestions."""

import os
from argparse import SUPPRESS, Action, ArgumentParser, HelpFormatter, _SubParsersAction
from collections.abc import Callable, Iterable, Sequence

from moorage.cli.args import shared_options

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_WIDEST = 100


class _Formatter(HelpFormatter):
    def __init__(self, prog: str) -> None:
        # One is made for every argument, and without a width it would import shutil.
        try:
            columns = os.get_terminal_size().columns or 80
        except OSError:
            columns = 80
        super().__init__(prog, max_help_position=28, width=max(40, min(columns, _WIDEST)) - 1)

    def add_usage(self, usage: str | None, actions: Iterable[Action], groups: "Any", prefix: str | None = None) -> None:
        if usage is None:
            usage = " ".join(["%(prog)s [OPTIONS]", *(_usage(each) for each in actions if not each.option_strings)])
        super().add_usage(usage, (), (), prefix)

    def _format_action_invocation(self, action: Action) -> str:
        if not action.option_strings or action.nargs == 0:
            return super()._format_action_invocation(action)
        return f"{', '.join(action.option_strings)} {self._format_args(action, action.dest.upper())}"

    def _split_lines(self, text: str, width: int) -> list[str]:
        from textwrap import wrap

        return wrap(text, width, break_on_hyphens=False, break_long_words=False)

    def _fill_text(self, text: str, width: int, indent: str) -> str:
        """Wraps the text's paragraphs. Indented lines are examples or tables, and stay as they are."""
        parts = (
            [line] if line[:1] in " " else self._split_lines(line, width - len(indent)) for line in text.split("\n")
        )
        return "\n".join(indent + line for part in parts for line in part)


class Parser(ArgumentParser):
    """The parser of one command, or of one action of a command. Its `description` is the one-line summary."""

    details = ""
    """What `--help` says after the summary."""
    examples: Sequence[str] = ()
    """The command lines with which `--help` ends."""
    open_ended: str | None = None
    """The list argument that also takes the words that follow an option, which argparse would refuse."""
    wraps_a_command = False
    """Whether all that follows `--` is another program's command line, which becomes `options.wrapped`."""
    respell: Callable[[Sequence[str]], Sequence[str]] | None = None
    """A function that rewrites the command line before it is parsed."""

    def __init__(self, *, overrides: list[str], **options: "Any") -> None:
        super().__init__(formatter_class=_Formatter, add_help=False, **options)
        self.overrides = overrides
        """The settings that the shared options give, in order. All parsers of one grammar have the same list."""
        self._positionals.title = "arguments"
        self.add_argument("-h", "--help", action="help", help="show this help")

    @property
    def arguments(self) -> list[Action]:
        """The arguments that the help shows."""
        return [each for each in self._actions if each.help != SUPPRESS]

    @property
    def flags(self) -> dict[str, bool]:
        """Every flag but those for help, hidden ones too, with whether it needs a value."""
        return {flag: each.nargs is None for each in self._actions[1:] for flag in each.option_strings}

    @property
    def below(self) -> "dict[str, Parser]":
        """The parsers of this one's commands or actions, by name."""
        return next((each.choices for each in self._actions if isinstance(each, _SubParsersAction)), {})

    def add_actions(self, *, required: bool) -> "Callable[[str, str], Parser]":
        """Returns a function that adds an action by its name and summary, and returns the action's parser."""
        actions = self.add_subparsers(
            title="actions", dest="action", metavar="ACTION", required=required, prog=self.prog
        )

        def add_action(name: str, summary: str) -> Parser:
            action = actions.add_parser(name, help=summary, description=summary, overrides=self.overrides)
            shared_options.add_to(action, self.overrides)
            return action

        return add_action

    def format_help(self) -> str:
        summary, epilog = self.description or "", self.epilog
        examples = "\n  ".join(["examples:", *self.examples]) if self.examples else None
        self.description = "\n\n".join(filter(None, [f"{summary[:1].upper()}{summary[1:]}.", self.details]))
        self.epilog = "\n\n".join(filter(None, [examples, epilog]))
        self._action_groups.sort(key=lambda group: {"actions": -1, shared_options.TITLE: 1}.get(group.title or "", 0))
        try:
            return super().format_help()
        finally:
            self.description, self.epilog = summary, epilog

    def error(self, message: str) -> "Any":
        from moorage.cli.ui.terminal import harmless

        self.exit(2, f"{self.format_usage()}{self.prog}: error: {harmless(message)}\nSee `{self.prog} --help`.\n")

    def refuse_words(self, words: list[str]) -> None:
        """Exits with the complaint that these words are unknown. A value after = is left out, as it may be a secret."""
        words = [word.partition("=")[0] if word.startswith("--") else word for word in words]
        flags = [flag for each in self.arguments for flag in each.option_strings]
        mistyped = next((word for word in words if word.startswith("--")), "")
        shown = " ".join(map(_without_password, words))
        self.error(f"unrecognized arguments: {shown}. {_guess(mistyped, flags, 0.75)}".rstrip())

    def refuse_choice(self, kind: str, word: str, choices: Iterable[str]) -> None:
        """Exits with the complaint that the word is none of the choices, and with a guess at what was meant."""
        advice, word = _guess(word, choices, 0.6), _without_password(word)
        self.error(f"There is no {kind} {word[:100]!r}. {advice or self._advice_without_a_guess(kind, word, choices)}")

    def _advice_without_a_guess(self, kind: str, word: str, choices: Iterable[str]) -> str:
        return f"The choices are: {', '.join(choices)}."

    def _check_value(self, action: Action, value: "Any") -> None:
        if action.choices is not None and value not in action.choices:
            kind = f"{action.option_strings[-1]} value" if action.option_strings else action.dest
            self.refuse_choice(kind, value, action.choices)


def _without_password(word: str) -> str:
    """Shortens a misplaced URL that may have a password, before its host or among its parameters."""
    scheme, mark, rest = word.partition("://")
    return f"{scheme}://..." if mark and ("@" in rest or "?" in rest) else word


def _usage(action: Action) -> str:
    name = str(action.metavar or "|".join(action.choices or ()))
    if isinstance(action, _SubParsersAction):
        return f"{name} ..." if action.required else f"[{name} ...]"
    return {"?": f"[{name}]", "*": f"[{name} ...]", "+": f"{name} ..."}.get(str(action.nargs), name)


def _guess(word: str, choices: Iterable[str], likeness: float) -> str:
    from difflib import get_close_matches

    guesses = get_close_matches(word[:100].lower(), list(choices), 1, likeness)
    return f"Did you mean '{guesses[0]}'?" if guesses else ""
