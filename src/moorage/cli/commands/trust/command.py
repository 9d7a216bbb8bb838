"""`moorage trust`: showing a workspace's own servers and hooks, and recording that the user accepts them."""

import json
import os
import shlex
from argparse import Namespace
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from moorage.cli.connect.conversation import reload_servers
from moorage.cli.settings import read_config
from moorage.cli.ui.keyboard import agrees
from moorage.cli.ui.terminal import remark, show
from moorage.config.hooks.declarations import Hook
from moorage.config.hooks.repository import MARK, hook_files
from moorage.config.load import Config
from moorage.config.project import project_names
from moorage.config.servers.repository import find_lists, record_of, standing
from moorage.config.servers.server_list import ServerList
from moorage.config.servers.trust import Trusted, change_trusted, read_trusted, trusts_workspace, workspace_record
from moorage.config.servers.variables import project_variables
from moorage.domain.settings import ServerDefinition
from moorage.home import find_home, prepare_home

_STANDINGS = {"new": "not trusted yet", "changed": "changed since you trusted it", "trusted": "already trusted"}
_CONSEQUENCE = (
    "Once it is, files in it such as Python modules, node_modules, .npmrc and uv.toml can become part of your own "
    "MCP servers, which run outside the sandbox."
)


def run(options: Namespace) -> int:
    home = Path(find_home())
    if options.revoke:
        return _revoke(home, options)
    config = read_config(options)
    return _list(home, config) if options.list else _show_and_accept(home, config, options)


def _show_and_accept(home: Path, config: Config, options: Namespace) -> int:
    """Shows what the workspace would run, asks, and records the trust."""
    here = os.getcwd()
    lists, faults = find_lists(here, config.homes)
    trusted, own = read_trusted(home), config.own_servers_in(here)
    # What is recorded comes from the same reading as what is shown, whatever happens to the files meanwhile.
    for found in lists:
        show(f"{found.path} ({_STANDINGS[standing(found, trusted)]})")
        for name, entry in found.entries().items():
            show("", f"  {name}", *(f"    {line}" for line in _describe(found, entry, own.get(name))))
        show("")
    for problem in faults.values():
        remark(f"moorage: {problem}")
    pending = [record_of(found) for found in lists if standing(found, trusted) != "trusted"]
    if pending:
        show("These servers run as you, outside the sandbox, and so does any file of the repository that they name.")
    for file in hook_files(here, config.homes, config.hook_switches):
        show(f"The hooks in {file.hooks[0].path} ({_STANDINGS[file.standing(trusted)]})")
        for hook in file.hooks:
            show("", f"  {hook.event or 'any event'}", *(f"    {line}" for line in _describe_hook(hook)))
        show("")
        if file.standing(trusted) != "trusted":
            show("These hooks run as you, outside the sandbox. They can approve calls, and read what the model reads.")
            pending.append(file.record)
    workspace = workspace_record(here)
    if not trusts_workspace(trusted, here):
        show(f"{workspace.directory} is not trusted yet. {_CONSEQUENCE}")
        pending.append(workspace)
    elif not pending:
        show(f"{workspace.directory} is already trusted.")
    if pending:
        if not options.yes and not agrees("Trust this?", "nothing was trusted"):
            show("Nothing was trusted.")
            return 1
        prepare_home(str(home))
        paths = {record.path for record in pending}
        change_trusted(home, lambda earlier: [each for each in earlier if each.path not in paths] + pending)
        for record in pending:
            effect = "Its servers are there" if record.file else "It may supply code to your servers"
            effect = "They run" if record.file.endswith(MARK) else effect
            show(f"Trusted {record.path}. {effect} from the next turn on.")
        if workspace in pending:
            reload_servers(options)  # an agent behind the hub has no turns
    return 1 if faults else 0


def _describe(found: ServerList, entry: Any, own: ServerDefinition | None) -> Iterator[str]:
    """Yields the lines for one entry, with every key in full: nobody should accept what they saw only part of."""
    if own:
        yield f"not used: the server of this name in {own.origin} takes its place"
    if not isinstance(entry, dict):
        yield "not used: it is not an entry"
        return
    rest = {key: value for key, value in entry.items() if key != "type"}
    if isinstance(rest.get("command"), str) and isinstance(rest.get("args", []), list):
        yield f"runs: {shlex.join(map(_text, [rest.pop('command'), *rest.pop('args', [])]))}"
        yield f"in: {found.directory / _text(rest.pop('cwd', ''))}"
    if "url" in rest:
        yield f"connects to: {_text(rest.pop('url'))}"
    if "http_headers_helper" in rest:
        yield f"runs for its headers: {_text(rest.pop('http_headers_helper'))}"
        yield f"that runs in {found.directory}, and gets all of your variables"
    for key, label, sign in (("env", "sets", "="), ("http_headers", "sends", ": ")):
        if isinstance(rest.get(key), Mapping):
            yield from (f"{label}: {name}{sign}{_text(value)}" for name, value in rest.pop(key).items())
    yield from (f"{key}: {_text(value)}" for key, value in rest.items())
    if variables := sorted(found.variables(entry) - set(project_variables(found.directory) if found.is_json else ())):
        named = (name if name in os.environ else f"{name} (not set here)" for name in variables)
        yield f"gets your variables: {', '.join(named)}"


def _describe_hook(hook: Hook) -> Iterator[str]:
    if hook.fault:
        yield f"not used: {hook.fault}"
        return
    if hook.matcher:
        yield f"for: {_text(hook.matcher)}"
    yield f"runs{' in the background' * hook.is_async}: {hook.line}"
    yield from (f"only while this stays as it is: {path}" for path, _ in hook.scripts)


def _text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def _revoke(home: Path, options: Namespace) -> int:
    project, root = project_names(Path.cwd())

    def is_here(record: Trusted) -> bool:
        directory = Path(record.directory)
        if os.path.exists(directory):
            return project_names(directory)[0] == project
        return any(map(directory.is_relative_to, (project, root)))

    if revoked := list(filter(is_here, read_trusted(home))):
        change_trusted(home, lambda records: [record for record in records if not is_here(record)])
        reload_servers(options)  # or an idle thread would keep them running until its next turn
    show(*[f"{record.path} is no longer trusted." for record in revoked] or [f"Nothing in {root} is trusted."])
    return 0


def _list(home: Path, config: Config) -> int:
    trusted = sorted(read_trusted(home), key=lambda record: (record.directory, not record.file, record.file))
    for record in trusted:
        if not record.file:
            show(f"{'trusted' if os.path.isdir(record.path) else 'gone':7}  {record.path}  (the workspace)")
            continue
        present = {each.digest for each in map(record_of, find_lists(record.directory, config.homes)[0])}
        present |= {each.record.digest for each in hook_files(record.directory, config.homes, config.hook_switches)}
        exists = os.path.exists(str(record.path).removesuffix(MARK))
        state = "trusted" if record.digest in present else "changed" if exists else "gone"
        show(f"{state:7}  {record.path}  ({', '.join(record.servers)})")
    if not trusted:
        show("Nothing is trusted. Run `moorage trust` in a workspace whose code and servers you trust.")
    return 0
