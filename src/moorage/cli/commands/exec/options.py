"""The options and help of `moorage exec`. The flags are those of `codex exec`."""

import os
from argparse import SUPPRESS, Action, ArgumentParser, Namespace
from collections.abc import Sequence

from moorage import __version__
from moorage.cli.args.parser import Parser

_USAGE = """%(prog)s [OPTIONS] [PROMPT ...]
       %(prog)s [OPTIONS] resume (ID | NAME | --last [--all]) [PROMPT ...]
       %(prog)s [OPTIONS] fork (ID | NAME) [PROMPT ...]
       %(prog)s [OPTIONS] review (--uncommitted | --base BRANCH | --commit SHA)"""
_NO_CLOUD = "moorage runs on this machine only."
_NO_REMOTE = "exec uses the daemon of its own home. Run it on that machine, or use moorage.client."
_REFUSED = {
    "--approve-for-me": "moorage has no automatic reviewer. Use --full-auto.",
    "--cloud": _NO_CLOUD,
    "--env": _NO_CLOUD,
    "--cyber-access-program": "It needs an OpenAI account. Leave it out.",
    "--remote": _NO_REMOTE,
    "--remote-auth-token-env": _NO_REMOTE,
    "--trust": "Run `moorage trust` first.",
    "--worktree": "Make one with `git worktree add`, and give it to --cd.",
}
_IMAGE_ENDINGS = (".png", ".jpg", ".jpeg", ".gif", ".webp")


class _Refuse(Action):
    def __call__(self, parser: ArgumentParser, _: Namespace, __: object, ___: str | None = None) -> None:
        flag = self.option_strings[0]
        parser.exit(2, f"moorage: {flag} is not supported. {_REFUSED[flag]}\n")


class _Switch(Action):
    """Sets the key of the flag's name, at once, since the configuration is read before the command runs."""

    def __call__(self, parser: ArgumentParser, _: Namespace, __: object, ___: str | None = None) -> None:
        assert isinstance(parser, Parser)
        parser.overrides.append(f"{self.dest}=true")


def add_options(parser: Parser) -> None:
    parser.details = (
        "Tool calls, warnings and errors go to stderr. Piped text is added to the prompt. The exit code is 0 if the "
        "turn completed, and 1 if it failed. The flags are those of `codex exec`."
    )
    parser.examples = [
        'moorage exec "Fix the failing test"',
        'git diff | moorage exec --json "Summarise this"',
        'moorage exec resume --last "Now commit it"',
        "moorage exec review --base main",
    ]
    parser.open_ended, parser.respell = "prompt", _with_a_flag_for_each_image
    parser.usage, add = _USAGE, parser.add_argument
    add("prompt", nargs="*", metavar="PROMPT", help="what to do; with none, or -, it is read from stdin")
    add("--json", "--experimental-json", action="store_true", help="print events as JSON lines")
    add("-o", "--output-last-message", metavar="FILE", type=_from_here, help="also write the last message there")
    add("--output-schema", metavar="FILE", type=_from_here, help="a JSON Schema for the last message")
    add(
        "-i",
        "--image",
        metavar="FILE",
        type=_images,
        action="extend",
        default=[],
        help="attach an image; may be repeated",
    )
    add("--add-dir", metavar="DIR", action="append", default=[], help="let commands write there too")
    add("--ephemeral", action="store_true", help="do not store the thread")
    add("--oss", action="store_true", help="use a model on this machine")
    add("--local-provider", metavar="NAME", help="for --oss: ollama, lmstudio, llama.cpp or vllm")
    add("--ignore-user-config", action=_Switch, nargs=0, help="read neither moorage's nor Codex's config.toml")
    add("--ignore-rules", action=_Switch, nargs=0, help="read none of your or the project's .rules files")
    add("--strict-config", action="store_true", help="fail if the configuration has an unknown key")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--full-auto", action="store_true", help="the same as -s workspace-write")
    bypass = "--dangerously-bypass-approvals-and-sandbox"
    add(bypass, "--yolo", dest="bypass", action="store_true", help="the same as -s danger-full-access -a never")

    add = parser.add_argument_group("with resume").add_argument
    add("--last", action="store_true", help="the thread of this directory that was used last")
    add("--all", action="store_true", help="with --last: of any directory")
    review = parser.add_argument_group("with review")
    add = review.add_mutually_exclusive_group().add_argument
    add("--uncommitted", action="store_true", help="the staged, unstaged and untracked changes")
    add("--base", metavar="BRANCH", help="the changes since this branch")
    add("--commit", metavar="SHA", help="the changes of this commit")
    review.add_argument("--title", metavar="TEXT", help="the title of that commit")

    add = parser.add_argument
    add("-V", "--version", action="version", version=f"moorage {__version__}", help=SUPPRESS)
    # moorage needs no repository, runs no hooks, prints no colour and reports to nobody.
    add("--skip-git-repo-check", "--dangerously-bypass-hook-trust", action="store_true", help=SUPPRESS)
    add("--color", choices=("always", "never", "auto"), help=SUPPRESS)
    add("--thread-source", help=SUPPRESS)
    for flag in _REFUSED:
        add(flag, nargs="?", action=_Refuse, help=SUPPRESS)


def _with_a_flag_for_each_image(arguments: Sequence[str]) -> list[str]:
    """Repeats -i before each file of `-i *.png PROMPT`. Codex would take the prompt for one more image."""
    spread: list[str] = []
    for word in arguments:
        if spread[-2:-1] in (["-i"], ["--image"]) and word.lower().endswith(_IMAGE_ENDINGS) and os.path.isfile(word):
            spread.append("-i")
        spread.append(word)
    return spread


def _from_here(path: str) -> str:
    """Makes a path absolute at once, so that --cd does not change what it means. Codex does the same."""
    return os.path.abspath(os.path.expanduser(path))


def _images(given: str) -> list[str]:
    return [_from_here(each) for each in ([given] if os.path.exists(given) else given.split(","))]
