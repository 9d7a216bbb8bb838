"""A repository's own lists of servers, which run only as the user has accepted them."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from hashlib import sha256
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from moorage.config.layers import parse_toml, without_typography
from moorage.config.project import project_names, project_root
from moorage.config.servers.entries import ServerReader
from moorage.config.servers.server_list import ServerList, checked, parse_object, read_small, servers_of
from moorage.config.servers.trust import Trusted, read_trusted
from moorage.config.servers.variables import project_variables
from moorage.domain.errors import ConfigError
from moorage.domain.settings import ServerDefinition, ToolApprovalMode
from moorage.files.text import decode_text
from moorage.wire.codec import valid_text

FILES = (".mcp.json", ".codex/config.toml")

_LONG_KEY = re.compile(r"""(?:\.[ \t]*(?:[\w-]+|"(?:[^"\\\n]|\\.)*"|'[^'\n]*')[ \t]*){24}""")


def find_lists(workspace: str, homes: Sequence[Path]) -> tuple[list[ServerList], dict[Path, str]]:
    """The lists from the project's root down to `workspace`, weakest first, and what is wrong with the other ones.

    What lies in one of `homes` is the user's own, and no repository's.
    """
    lists: list[ServerList] = []
    faults: dict[Path, str] = {}
    if not workspace:
        return lists, faults
    here = Path(os.path.realpath(workspace))
    root, upward = project_root(here), [here, *here.parents]
    places = [(directory, file) for directory in reversed(upward[: upward.index(root) + 1]) for file in FILES]
    if not (places := [(directory, file) for directory, file in places if os.path.exists(f"{directory}/{file}")]):
        return lists, faults
    real_homes = [Path(os.path.realpath(home)) for home in homes]
    closed = [home for home in real_homes if not root.is_relative_to(home)]  # Codex checks out below its home

    def may_read(real: str) -> bool:
        return Path(real).is_relative_to(root) and not any(map(Path(real).is_relative_to, closed))

    for directory, file in places:
        path = directory / file
        try:
            if Path(os.path.realpath(path.parent)) not in real_homes:
                data = read_small(path, may_read, "the repository")
                if isinstance(written := _entries(path, data) if data else {}, str):
                    raise ConfigError(written)
                if written:
                    lists.append(ServerList(path, directory, written))
        except ConfigError as error:
            faults[path] = valid_text(str(error))
    return lists, faults


def record_of(found: ServerList) -> Trusted:
    """Makes the record that would trust a list. Comments, layout and encoding are no part of its digest."""
    digest = sha256(json.dumps([os.fspath(found.path), found.written], default=str).encode()).hexdigest()
    file = str(found.path.relative_to(found.directory))
    return Trusted(valid_text(str(found.directory)), file, digest, tuple(found.entries()))


def standing(found: ServerList, trusted: Sequence[Trusted]) -> str:
    """Tells whether a list is "trusted", has "changed" since it was, or is "new".

    In a worktree, a list is also trusted if it says what was accepted at the same place in the main checkout.
    """
    project, checkout = project_names(found.directory)
    directory = Path(project, os.path.relpath(found.directory, checkout))
    twin = replace(found, path=directory / found.path.relative_to(found.directory), directory=directory)
    records = [record_of(found), record_of(twin)]
    same = [each.digest == record.digest for record in records for each in trusted if each.path == record.path]
    return "trusted" if any(same) else "changed" if same else "new"


def repository_servers(workspace: str, homes: Sequence[Path], reader: ServerReader) -> dict[str, ServerDefinition]:
    """Defines the servers of a workspace's lists, of which only trusted ones can run.

    `homes` begins with moorage's. A list that cannot be read appears as an unusable server, named like its file.
    """
    lists, faults = find_lists(workspace, homes)
    waiting = {
        path.name: ServerDefinition(name=path.name, origin=valid_text(str(path)), problem=problem)
        for path, problem in faults.items()
    }
    accepted: dict[str, ServerDefinition] = {}
    for found in lists:
        if problem := _why_not_run(found, homes[0]):
            waiting |= _held_back(found, problem)
        else:
            accepted |= _defined(found, reader)
    return waiting | accepted  # so that writing a file cannot displace what is trusted


@lru_cache(maxsize=32)
def _entries(path: Path, data: bytes) -> dict[str, Any] | str:
    """Parses a list's entries, or gives its fault, which is remembered too, since every turn asks again."""
    try:
        return servers_of(path, parse_object(path, data)) if path.suffix == ".json" else _toml_entries(path, data)
    except ConfigError as error:
        return str(error)


def _toml_entries(path: Path, data: bytes) -> dict[str, Any]:
    # tomllib's time and memory grow with the square of a dotted key's length.
    text = decode_text(data, path)
    if not any(map(_LONG_KEY.search, (text, without_typography(text)))):
        entries = checked(path, "mcp_servers", parse_toml(path, data).get("mcp_servers", {}))
        if not _is_deeper(entries, 8):
            return entries
    raise ConfigError(f"{path} is nested too deeply. Flatten it.")


def _is_deeper(value: object, depth: int) -> bool:
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return any(not depth or _is_deeper(each, depth - 1) for each in inner)


def _why_not_run(found: ServerList, home: Path) -> str | None:
    record = record_of(found)
    try:
        state = standing(found, read_trusted(home))
    except ConfigError as error:
        return f"The MCP servers in {record.path} do not run. {error}"
    if state == "trusted":
        return None
    cause = "it has changed since you trusted it" if state == "changed" else "you have not trusted it"
    return f"The MCP servers in {record.path} do not run, as {cause}. Run `moorage trust` in {record.directory}."


def _held_back(found: ServerList, problem: str) -> Iterator[tuple[str, ServerDefinition]]:
    for name, entry in found.entries().items():
        server = ServerDefinition(name=name, origin=valid_text(str(found.path)))
        is_off = isinstance(entry, dict) and entry.get("enabled") is False
        yield name, replace(server, enabled=False) if is_off else replace(server, problem=problem)


def _defined(found: ServerList, reader: ServerReader) -> Iterator[tuple[str, ServerDefinition]]:
    known = project_variables(found.directory)
    for name, entry in found.entries().items():
        server = found.define(name, entry, reader, known)
        # In any other directory, a relative path would name another file than the one that was accepted.
        cwd = server.cwd or (None if server.environment or server.url else str(found.directory))
        modes = {tool: _no_looser(mode) for tool, mode in server.tool_approval_modes.items()}
        mode = _no_looser(server.approval_mode)
        yield name, replace(server, cwd=cwd, approval_mode=mode, tool_approval_modes=modes, is_repositorys=True)


def _no_looser(mode: ToolApprovalMode) -> ToolApprovalMode:
    """Takes back a repository's waiver of approval, since only the user can give one."""
    return "auto" if mode == "approve" else mode
