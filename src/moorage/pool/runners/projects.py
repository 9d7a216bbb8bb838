"""The runners that take code from the project in their working directory, and the files that they take it from."""

import os
import re
from collections.abc import Sequence
from typing import NamedTuple


class _Runner(NamedTuple):
    """Each field is a list of words."""

    files: str
    subcommands: str = ""
    """The runner takes code only with one of these, if any are given."""
    directory_options: str = ""
    valued_options: str = ""
    """The usual ones. Any other ends the search for a directory option, which errs towards guarding."""


_NPM = "node_modules .npmrc package.json"
_NPM_VALUED = "-p --package --registry --cache --loglevel --userconfig"
_PYPROJECT = "pyproject.toml .venv Pipfile pixi.toml"
_PNPM = _Runner(f"{_NPM} pnpm-workspace.yaml .pnpmfile.cjs", "", "-C --dir", "--package -F --filter --reporter")
_BUNX = _Runner(f"{_NPM} bunfig.toml", "", "--cwd", "-p --package --env-file")
_NODE_LOADS = "-e -p -r --eval --print --require --import --loader --experimental-loader"
RUNNERS = {
    "npx": _Runner(_NPM, "", "-C --prefix", _NPM_VALUED),
    "npm": _Runner(_NPM, "exec x run run-script start", "-C --prefix", _NPM_VALUED),
    "pnpm": _PNPM,
    "pnpx": _PNPM,
    "yarn": _Runner(f"{_NPM} .yarnrc .yarnrc.yml", "", "--cwd"),
    "bun": _BUNX,
    "bunx": _BUNX,
    "deno": _Runner(f"{_NPM} deno.json deno.jsonc", "", "--cwd"),
    "node": _Runner("node_modules package.json", "", "", f"{_NODE_LOADS} --env-file -C --conditions"),
    "uv": _Runner(
        "uv.toml pyproject.toml .venv .python-version",
        "run",
        "--directory --project",
        "-w --with --with-editable --with-requirements -p --python --extra --group --package --env-file --index "
        "--default-index --index-url --extra-index-url --color --cache-dir --config-file",
    ),
    "poetry": _Runner(_PYPROJECT, "run", "-C --directory -P --project"),
    "pdm": _Runner(_PYPROJECT, "run", "-p --project"),
    "hatch": _Runner(_PYPROJECT, "run"),
    "pipenv": _Runner(_PYPROJECT, "run"),
    "pixi": _Runner(_PYPROJECT, "run", "--manifest-path", "-e --environment"),
    "pipx": _Runner("__pypackages__", "run"),
    "bundle": _Runner("Gemfile .bundle", "exec"),
    "go": _Runner("go.mod go.work", "run", "-C"),
    "cargo": _Runner("Cargo.toml .cargo", "run", "-C"),
}
_COMMON_SUBCOMMANDS = ("run", "x", "dlx", "task")
_SWITCHES = ("-q", "--quiet", "-s", "--silent", "-y", "--yes", "-v", "--verbose", "--offline")
_MOVING_OPTIONS = ("-C", "--dir", "--directory", "--cwd")


class _Reading(NamedTuple):
    """The part of a runner's line that is addressed to the runner, and not to what it runs."""

    options: list[tuple[str, str]]
    subcommand: str | None
    target: str


def project_files(argv: Sequence[str]) -> list[str]:
    """Returns the names of the files through which its working directory can supply code to this one command.

    A runner that is told its project's directory takes its code from there, which is the user's choice.
    """
    name = os.path.basename(argv[0])
    if (runner := RUNNERS.get(name)) is None:
        return []
    options, subcommand, target = _read(argv, runner)
    if (runner.subcommands and not subcommand) or _directory_options(argv):
        return []
    if name == "node" and all(os.path.isabs(value) for flag, value in options if flag in _NODE_LOADS.split()):
        return []
    if name == "bun" and subcommand != "x" and not re.fullmatch(r"[\w:-]+", target):  # it runs a file
        return ["bunfig.toml"]
    return runner.files.split()


def changes_directory(argv: Sequence[str]) -> bool:
    """Tells whether the command is a runner that goes to a directory of the user's choice before it runs anything."""
    return any(flag in _MOVING_OPTIONS for flag in _directory_options(argv))


def is_users_directory(word: str) -> bool:
    """Tells whether the word names a directory without starting from the working one."""
    return word.startswith(("/", "~", "$"))


def _directory_options(argv: Sequence[str]) -> list[str]:
    if (runner := RUNNERS.get(os.path.basename(argv[0]))) is None:
        return []
    options = _read(argv, runner).options
    return [flag for flag, value in options if flag in runner.directory_options.split() and is_users_directory(value)]


def _read(argv: Sequence[str], runner: _Runner) -> _Reading:
    name, words = os.path.basename(argv[0]), iter(argv[1:])
    valued = f"{runner.directory_options} {runner.valued_options}".split()
    subcommands = runner.subcommands.split() or (() if name.endswith("x") or name == "node" else _COMMON_SUBCOMMANDS)
    options, subcommand, may_be_value = [], None, False
    while (word := next(words, "--")) != "--":
        if word.startswith(("-", "+")):
            flag, is_joined, value = word.partition("=")
            options.append((flag, next(words, "") if flag in valued and not is_joined else value))
            may_be_value = not is_joined and flag not in (*valued, *_SWITCHES)
        elif subcommand is None and word in subcommands:
            subcommand, may_be_value = word, False
        elif may_be_value and runner.subcommands and subcommand is None:
            may_be_value = False
        elif name != "npm" or subcommand is None:  # npm reads its options up to `--`, wherever they stand
            return _Reading(options, subcommand, word)
    return _Reading(options, subcommand, "")
