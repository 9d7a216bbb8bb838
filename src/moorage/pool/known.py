"""The list of known servers: what each holds in memory, and whether its directory matters."""

import os
import tomllib
from functools import cache, lru_cache
from pathlib import Path
from typing import Literal

from msgspec import Struct, convert

from moorage.pool.runners.lines import package_line, python_line


class Known(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """An entry of known_servers.toml, whose first lines explain the fields."""

    names: tuple[str, ...] = ()
    npm: tuple[str, ...] = ()
    pypi: tuple[str, ...] = ()
    programs: tuple[str, ...] = ()
    share: Literal["always", "never", "copy-on-write"]
    reason: str
    scope: Literal["machine", "workspace"]
    directory: str
    reads: tuple[str, ...] = ()
    takes_paths: bool = False
    source: str


def known_by_name(name: object) -> Known | None:
    """Returns the entry for the `serverInfo.name` that a server has reported."""
    return _index().get(("names", str(name)))


@lru_cache(maxsize=256)
def known_by_command(argv: tuple[str, ...]) -> tuple[Known | None, tuple[str, ...]]:
    """Returns the entry for a command line, and the arguments that the server itself gets."""
    if package := package_line(argv):
        known = _index().get((package.registry, package.package or ""))
        # A package may bring other programs than its server, and another package may run the server's.
        runs_its_server = known and (not package.source or package.program in known.programs)
        return known if runs_its_server else None, package.args
    if python := python_line(argv):
        return _index().get(("programs", python.module or "")), python.args
    return _index().get(("programs", os.path.basename(argv[0]))), argv[1:]


def entries() -> dict[str, Known]:
    text = Path(__file__).with_name("known_servers.toml").read_text("utf-8")
    return convert(tomllib.loads(text), dict[str, Known])


@cache
def _index() -> dict[tuple[str, str], Known]:
    kinds = ("names", "npm", "pypi", "programs")
    return {(kind, word): known for known in entries().values() for kind in kinds for word in getattr(known, kind)}
