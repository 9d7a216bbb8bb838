"""Reading a command line that runs a package with npx or uvx, or a module with Python."""

import os
import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

Registry = Literal["npm", "pypi"]

PYTHON = re.compile(r"(python|pypy)[\d.]*t?")

_NAME = {
    "npm": re.compile(r"((?:@[\w.-]+/)?\w[\w.-]*)(@[^/:]*)?"),
    "pypi": re.compile(r"(\w[\w.-]*)([\[@=<>!~][^/:]*)?"),
}
_PINNED = re.compile(r".*(@|==)\d+(\.\d+){2,}[\w.+-]*|.*==[\d.]+|git\+.*[@#][0-9a-f]{40}")


class _Options(NamedTuple):
    """The options of a runner that leave its result the same from one start to the next."""

    switches: frozenset[str]
    valued: frozenset[str]
    source: frozenset[str]
    """These name the package, so the first plain word is a program."""


def _options(switches: str, valued: str, source: str) -> _Options:
    return _Options(frozenset(switches.split()), frozenset(f"{valued} {source}".split()), frozenset(source.split()))


_OPTIONS: dict[Registry, _Options] = {
    "npm": _options(
        "-y --yes -q --quiet -s --silent --offline --prefer-offline --no-install --ignore-scripts --no-audit --no-fund "
        "--no-update-notifier",
        "--registry --cache --loglevel",
        "-p --package",
    ),
    "pypi": _options(
        "-q --quiet --offline --no-progress --native-tls --system-certs --no-config --managed-python "
        "--no-managed-python --no-python-downloads --compile-bytecode",
        "-w --with -p --python --index --default-index -i --index-url --extra-index-url --index-strategy --prerelease "
        "--exclude-newer --cache-dir --python-preference --resolution",
        "--from",
    ),
}


class PackageLine(NamedTuple):
    """A line such as `npx -y PACKAGE ARGS`, in its parts."""

    registry: Registry
    runner: tuple[str, ...]
    """The runner with its options, each option as one word."""
    target: str
    """The first plain word: the package, or a program if an option names the package."""
    args: tuple[str, ...]
    source: str | None
    """The package, if an option names it."""

    @property
    def package(self) -> str | None:
        """The package's name in its registry. A folder or a URL has none."""
        found = _NAME[self.registry].fullmatch(self.source or self.target)
        if found and self.registry == "pypi":
            return re.sub(r"[-_.]+", "-", found[1]).lower()
        return found[1] if found else None

    @property
    def program(self) -> str | None:
        """The program that uvx runs. For npx, only the package itself can say."""
        if self.target.endswith(".whl") and not self.source:
            return os.path.basename(self.target).partition("-")[0].replace("_", "-").lower()
        found = _NAME["pypi"].fullmatch(self.target)
        return found[1] if found else None

    @property
    def specs(self) -> list[str]:
        """Every package that the line asks for."""
        pairs = (word.partition("=") for word in self.runner)
        named = [value for flag, _, value in pairs if flag in ("--package", "--from", "--with")]
        return named if self.source else [self.target, *named]

    @property
    def is_pinned(self) -> bool:
        return all(map(_PINNED.fullmatch, self.specs))


class PythonLine(NamedTuple):
    """A line such as `python -u -m MODULE ARGS`, which puts the working directory first on the module path."""

    interpreter: tuple[str, ...]
    module: str | None
    code: str | None
    """What follows `-c`, where there is no module."""
    args: tuple[str, ...]


def package_line(argv: Sequence[str]) -> PackageLine | None:
    """Reads an npx or uvx line. Returns None for any other command, and for an option that is not understood."""
    program = os.path.basename(argv[0]) if argv else ""
    length = 1 if program in ("npx", "uvx") else 3 if (program, *argv[1:3]) == ("uv", "tool", "run") else 0
    if not length:
        return None
    registry: Registry = "npm" if program == "npx" else "pypi"
    options, runner, words, source = _OPTIONS[registry], list(argv[:length]), iter(argv[length:]), None
    while (word := next(words, "")).startswith("-"):
        flag, is_joined, value = word.partition("=")
        if word == "--":
            word = next(words, "")
            break
        if flag in options.switches:
            runner.append(word)
        elif flag in options.valued:
            value = value if is_joined else next(words, "")
            source = source or (value if flag in options.source else None)
            runner.append(f"{_long(flag, registry)}={value}")
        else:
            return None
    line = PackageLine(registry, tuple(runner), word, tuple(words), source)
    return line if word and (registry == "npm" or line.program) else None


def python_line(argv: Sequence[str]) -> PythonLine | None:
    """Reads a Python line with `-m` or `-c`. Returns None where `-I` or `-P` keeps the directory off the path."""
    if not argv or not PYTHON.fullmatch(os.path.basename(argv[0])):
        return None
    interpreter, words = [argv[0]], iter(argv[1:])
    for word in words:
        found = re.fullmatch(r"-([a-zA-Z]*?)(?:([mcWX])(.*))?", word, re.DOTALL)
        if not found or word == "-" or {"I", "P"} & set(found[1]):
            return None
        switches, valued, value = found.groups()
        interpreter += [f"-{switches}"] * bool(switches)
        if valued:
            value = value or next(words, "")
            if valued in "mc":
                module, code = (value, None) if valued == "m" else (None, value)
                return PythonLine(tuple(interpreter), module, code, tuple(words))
            interpreter += [f"-{valued}", value]
    return None


def _long(flag: str, registry: Registry) -> str:
    return {"-p": "--package" if registry == "npm" else "--python", "-w": "--with", "-i": "--index-url"}.get(flag, flag)
