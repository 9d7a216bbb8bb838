"""The programs that run a command which they are given, such as `env`, `sudo` and `bash -c`."""

import re
from collections.abc import Iterator

from moorage.shell.syntax import names

Argv = tuple[str, ...]

_SHELL = re.compile(r"(?:a|ba|c|da|fi|k|mk|tc|z)?sh|su|runuser|script")
_PYTHON = re.compile(r"python[\d.]*")
_COMMAND_OPTION = re.compile(r"-[A-Zabd-z]*c[A-Za-z]*|--command")
_WRAPPERS = {
    **dict.fromkeys(names("builtin busybox chroot command nocorrect noglob nohup setsid taskset unbuffer uvx"), ""),
    **dict.fromkeys(("bundle exec", "pipx run", "pnpm dlx", "pnpm exec", "poetry run", "yarn exec"), ""),
    "caffeinate": "tw",
    "chrt": "DPT",
    "doas": "Cu",
    "env": "CPSu",
    "exec": "a",
    "flock": "Ew",
    "ionice": "cnp",
    "nice": "n",
    "npm exec": "pw",
    "npx": "pw",
    "stdbuf": "eio",
    "strace": "EIOPSXabeopsu",
    "sudo": "CDRTUghprtu",
    "time": "fo",
    "timeout": "ks",
    "uv run": "Ppw",
    "watch": "n",
    "xargs": "EIJLPRadns",
}
"""Each with the letters of its options that take a value."""
_ONE_OPERAND_FIRST = names("chroot chrt flock taskset timeout")
_FIND_RUNS = names("-exec -execdir -ok -okdir")
_GIT_VALUED = names("-C -c --git-dir --work-tree --namespace --config-env")


def wrapped(argv: Argv) -> Iterator[Argv | str]:
    """Yields what a command may run in turn: each is an argv, or a line for a shell."""
    name, words = argv[0].rpartition("/")[2], argv[1:]
    if words and f"{name} {words[0]}" in _WRAPPERS:
        name, words = f"{name} {words[0]}", words[1:]
    if _SHELL.fullmatch(name) or name in ("flock", "npx"):
        yield from _lines_of(words)
    if name in _WRAPPERS and not (name == "command" and words[:1] in (("-v",), ("-V",))):
        yield from _after_options(name, words)
    elif name == "eval":
        yield " ".join(words[words[:1] == ("--",) :])
    elif name == "trap":
        yield from words[:2]
    elif name == "find":
        yield from (words[at + 1 :] for at, word in enumerate(words) if word in _FIND_RUNS)
    elif _PYTHON.fullmatch(name) and words[:1] == ("-m",):
        yield words[1:]
    elif name == "git" and words and words[0].startswith("-"):
        yield (argv[0], *words[2 if words[0] in _GIT_VALUED else 1 :])


def reads_commands(argv: Argv) -> bool:
    """Tells whether a command is a shell that may take its commands from its input."""
    if argv[0] in ("source", "."):
        return argv[1:2] in ((), ("/dev/stdin",))
    if not _SHELL.fullmatch(argv[0].rpartition("/")[2]):
        return False
    has_script = len(argv) > 1 and not argv[1].startswith(("-", "+", "/dev/"))
    return not has_script and not any(map(_COMMAND_OPTION.fullmatch, argv[1:]))


def _lines_of(words: Argv) -> Iterator[str]:
    """Yields the line that follows `-c`, past any further options."""
    is_due = False
    for before, word in zip(("", *words), words, strict=False):
        if word.startswith("--command="):
            yield word.partition("=")[2]
        elif word.startswith(("-", "+")):
            is_due = is_due or bool(_COMMAND_OPTION.fullmatch(word))
        elif is_due and not re.fullmatch(r"[-+][A-Za-z]*[oO]", before):
            yield word
            return


def _after_options(name: str, words: Argv) -> Iterator[Argv | str]:
    valued, operands, at = _WRAPPERS[name], int(name in _ONE_OPERAND_FIRST), 0
    while at < len(words):
        word, at = words[at], at + 1
        if name == "env" and (split := re.match(r"-[iv]*S|--split-string=?", word)):
            yield " ".join(["env", word[split.end() :], *words[at:]])
        elif word.startswith("--"):
            if word != "--" and "=" not in word:  # the next word may be its value, so it is read both ways
                yield (*name.split(), *words[at + 1 :])
        elif word.startswith("-"):
            at += next((place for place, letter in enumerate(word, 1) if letter in valued), 0) == len(word)
        elif operands:
            operands -= 1
        elif "=" not in word.partition(" ")[0]:
            yield " ".join(words[at - 1 :]) if name == "watch" else words[at - 1 :]
            return
