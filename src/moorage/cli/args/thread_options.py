"""The flags of `codex exec` that every command which runs turns takes: `exec`, and those that open a chat."""

import json
import os
from argparse import SUPPRESS, Action, ArgumentParser, Namespace
from collections.abc import Mapping, Sequence
from typing import Any

from moorage.cli.args.parser import Parser
from moorage.domain.errors import InvalidInputError

_NO_CLOUD = "moorage runs on this machine only."
_NO_REMOTE = "moorage uses the daemon of its own home. Run it on that machine, or use moorage.client."
_REFUSED = {
    "--approve-for-me": "moorage has no automatic reviewer. Use --full-auto, or answer for yourself in a chat.",
    "--cloud": _NO_CLOUD,
    "--env": _NO_CLOUD,
    "--cyber-access-program": "It needs an OpenAI account. Leave it out.",
    "--remote": _NO_REMOTE,
    "--remote-auth-token-env": _NO_REMOTE,
    "--trust": "Run `moorage trust` first.",
}
_FOR_SCRIPTS = "It is for scripts, so give it to `moorage exec`."
_REVIEW = "Type /review in the chat, or run `moorage exec review`."
_NOT_IN_A_CHAT = {
    "--json": _FOR_SCRIPTS,
    "--experimental-json": _FOR_SCRIPTS,
    "--output-schema": _FOR_SCRIPTS,
    **dict.fromkeys(("-o", "--output-last-message"), "Type /copy in the chat, or give it to `moorage exec`."),
    **dict.fromkeys(("--uncommitted", "--base", "--commit", "--thread", "--title"), _REVIEW),
    **dict.fromkeys(("--last", "--all"), "It goes with `moorage resume`."),
    "--search": "moorage has no web search of its own. Add an MCP server that searches.",
}
_NAMED_WORKTREE = "--worktree-name"
_NEW_ONLY = ("--ephemeral", "--worktree", "--no-worktree", _NAMED_WORKTREE)
_LOCAL_MODELS = {"ollama": "gpt-oss:20b", "lmstudio": "openai/gpt-oss-20b"}
_IMAGE_ENDINGS = (".png", ".jpg", ".jpeg", ".gif", ".webp")


class _Refuse(Action):
    def __call__(self, parser: ArgumentParser, _: Namespace, __: object, ___: str | None = None) -> None:
        parser.exit(2, f"moorage: {self.option_strings[0]} {self.const}\n")


class _Switch(Action):
    """Sets the key of the flag's name, at once, since the configuration is read before the command runs."""

    def __call__(self, parser: ArgumentParser, _: Namespace, __: object, ___: str | None = None) -> None:
        assert isinstance(parser, Parser)
        parser.overrides.append(f"{self.dest}=true")


def add_thread_options(parser: Parser, *, may_be_ephemeral: bool = True) -> None:
    parser.respell, add = _respelled, parser.add_argument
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
    if may_be_ephemeral:
        add("--ephemeral", action="store_true", help="do not store the thread")
        own_checkout = "work in a new git worktree; --worktree=NAME names it, or joins it"
        add("--worktree", action="store_const", const=True, help=own_checkout)
        add(_NAMED_WORKTREE, dest="worktree", help=SUPPRESS)
        add(
            "--no-worktree",
            dest="worktree",
            action="store_const",
            const=False,
            help="work here, whatever is configured",
        )
    else:
        _refuse(
            parser,
            "is not for a thread that is stored already.",
            dict.fromkeys(_NEW_ONLY, "Give it to `moorage chat`."),
        )
    add("--oss", action="store_true", help="use a model on this machine")
    add("--local-provider", metavar="NAME", help="for --oss: ollama, lmstudio, llama.cpp or vllm")
    add("--ignore-user-config", action=_Switch, nargs=0, help="read neither moorage's nor Codex's config.toml")
    add("--ignore-rules", action=_Switch, nargs=0, help="read none of your or the project's .rules files")
    untrusted = "run hooks that are new or have changed, without trusting them first"
    add("--dangerously-bypass-hook-trust", dest="bypass_hook_trust", action=_Switch, nargs=0, help=untrusted)
    add("--strict-config", action="store_true", help="fail if the configuration has an unknown key")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--full-auto", action="store_true", help="the same as -s workspace-write")
    bypass = "--dangerously-bypass-approvals-and-sandbox"
    add(bypass, "--yolo", dest="bypass", action="store_true", help="the same as -s danger-full-access -a never")

    add = parser.add_argument
    # moorage needs no repository, reports to nobody, and takes its colours from NO_COLOR.
    add("--skip-git-repo-check", action="store_true", help=SUPPRESS)
    add("--color", choices=("always", "never", "auto"), help=SUPPRESS)
    add("--thread-source", help=SUPPRESS)
    _refuse(parser, "is not supported.", _REFUSED)


def add_chat_options(parser: Parser, *, is_new_thread: bool) -> None:
    """Adds the flags to a command that opens a chat, after its own. It refuses those of `exec` that mean nothing."""
    add_thread_options(parser, may_be_ephemeral=is_new_thread)
    own = {flag for each in parser.arguments for flag in each.option_strings}
    _refuse(parser, "has no meaning here.", {flag: why for flag, why in _NOT_IN_A_CHAT.items() if flag not in own})
    parser.add_argument(
        "--no-alt-screen", action="store_true", help=SUPPRESS
    )  # Codex's flag for what a chat does anyway


def add_overrides(options: Namespace) -> None:
    """Turns the flags that stand for settings into overrides. What is given outright comes later, and so wins."""
    implied = {}
    if options.full_auto:
        implied["sandbox_mode"] = "workspace-write"
    if options.bypass:
        implied |= {"sandbox_mode": "danger-full-access", "approval_policy": "never"}
    if options.oss or options.local_provider:
        from moorage.cli.settings import read_config  # slow to import, and a plain run needs none of it

        layers = read_config(options).layers
        usual = [layer.values["oss_provider"] for layer in layers if "oss_provider" in layer.values]
        provider = implied["model_provider"] = options.local_provider or str(usual[-1] if usual else "ollama")
        if provider in _LOCAL_MODELS:
            implied["model"] = _LOCAL_MODELS[provider]
    options.overrides[:0] = [f"{key}={json.dumps(value)}" for key, value in implied.items()]


def with_added_roots(policy: dict[str, Any], options: Namespace) -> dict[str, Any]:
    """Gives the sandbox policy with the directories of --add-dir, if it is one that writes to a workspace."""
    roots = [os.path.abspath(os.path.expanduser(each)) for each in options.add_dir]
    for root in roots:
        if not os.path.isdir(root):
            raise InvalidInputError(f"--add-dir {root} is not a directory. Create it first.")
    if policy["type"] != "workspaceWrite":
        return policy
    return policy | {"writableRoots": list(dict.fromkeys([*policy["writableRoots"], *roots]))}


def _refuse(parser: Parser, verdict: str, advice: Mapping[str, str]) -> None:
    for flag, fix in advice.items():
        parser.add_argument(flag, nargs="?", action=_Refuse, const=f"{verdict} {fix}", help=SUPPRESS)


def _respelled(arguments: Sequence[str]) -> list[str]:
    """Keeps a flag from taking the prompt for its value.

    It repeats -i before each file of `-i *.png PROMPT`, and gives `--worktree=NAME` a flag of its own.
    """
    spread: list[str] = []
    for word in arguments:
        if word.startswith("--worktree=") and "--" not in spread:
            spread.append(word.replace("--worktree", _NAMED_WORKTREE, 1))
            continue
        if spread[-2:-1] in (["-i"], ["--image"]) and word.lower().endswith(_IMAGE_ENDINGS) and os.path.isfile(word):
            spread.append("-i")
        spread.append(word)
    return spread


def from_here(path: str) -> str:
    """Makes a path absolute at once, so that --cd does not change what it means. Codex does the same."""
    return os.path.abspath(os.path.expanduser(path))


def _images(given: str) -> list[str]:
    return [from_here(each) for each in ([given] if os.path.exists(given) else given.split(","))]
