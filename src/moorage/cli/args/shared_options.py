"""The options that every command takes, before or after its name."""

from argparse import SUPPRESS, Action, ArgumentParser, Namespace

from moorage.client import bare_json

TITLE = "options of every command"
_SANDBOXES = ("read-only", "workspace-write", "danger-full-access")
_AS_GIVEN = "{plain}"
_OPTIONS = (
    ("-c --config", "KEY=VALUE", _AS_GIVEN, "override a key of config.toml; the value is TOML, or else text"),
    ("-m --model", "MODEL", "model={quoted}", "the model to use"),
    ("-s --sandbox", "MODE", "sandbox_mode={quoted}", f"the sandbox: {', '.join(_SANDBOXES)}"),
    ("-a --ask-for-approval", "POLICY", "approval_policy={quoted}", "when to ask: untrusted, on-request or never"),
    ("--enable", "FEATURE", "features.{plain}=true", "the same as -c features.FEATURE=true"),
    ("--disable", "FEATURE", "features.{plain}=false", "the same as -c features.FEATURE=false"),
    ("-p --profile", "NAME", None, "use this profile of config.toml"),
    ("-C --cd", "DIR", None, "work in this directory"),
    ("--no-daemon", None, None, "run everything in this one process"),
)
"""Each row has the flags, the name of the value if there is one, the override that it stands for, and the help."""


def takes_a_value(word: str) -> bool:
    """Says whether the word is a shared option that a value follows. argparse also takes the start of a long flag."""
    flags = (flag for flags, metavar, _, _ in _OPTIONS if metavar for flag in flags.split())
    return any(flag == word or (len(word) > 2 and flag.startswith(word)) for flag in flags)


def add_to(parser: ArgumentParser, overrides: list[str]) -> None:
    """Gives the parser the shared options. Those that stand for a setting are appended to `overrides` when read."""
    add = parser.add_argument_group(TITLE, argument_default=SUPPRESS).add_argument
    for flags, metavar, template, text in _OPTIONS:
        if metavar is None:
            add(*flags.split(), action="store_true", help=text)
        else:
            action = _override_action(overrides, template) if template else "store"
            choices = _SANDBOXES if metavar == "MODE" else None
            add(*flags.split(), metavar=metavar, action=action, choices=choices, help=text)


def _override_action(overrides: list[str], template: str) -> type[Action]:
    class Override(Action):
        def __call__(self, parser: ArgumentParser, _: Namespace, value: object, __: str | None = None) -> None:
            if template == _AS_GIVEN and not ("=" in str(value) and str(value).partition("=")[0].strip()):
                parser.error("-c takes KEY=VALUE, such as -c model=gpt-5.5")
            overrides.append(template.format(plain=value, quoted=bare_json.dumps(value)))

    return Override
