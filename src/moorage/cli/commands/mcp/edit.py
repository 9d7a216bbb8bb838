"""`moorage mcp add|remove`. No value that the user gives is printed: any of them may be a secret."""

import json
import os
import re
import shlex
from argparse import Namespace
from contextlib import suppress
from pathlib import Path
from typing import Any

from moorage.auth.vault import addresses
from moorage.cli.connect.conversation import reload_servers
from moorage.cli.settings import read_config
from moorage.cli.ui.terminal import harmless, remark
from moorage.config.edit.servers import Entry, change_server
from moorage.config.keys import nearest
from moorage.config.layers import FILE_NAME, Layer, codex_home, parse_toml, read_file
from moorage.config.servers.entries import ServerReader, valid_name
from moorage.config.table import Table
from moorage.domain.errors import ConfigError, InvalidInputError
from moorage.domain.settings import ClientContext, ServerDefinition
from moorage.home import find_home, prepare_home
from moorage.wire.codec import valid_text

_FOR_A_COMMAND = ("env", "cwd")
_FOR_A_URL = (
    "bearer_token_env_var", "header", "env_header", "oauth_client_id", "oauth_resource", "callback_port", "scopes"
)  # fmt: skip
_VARIABLE = r"[A-Za-z_][A-Za-z0-9_]*"
_REFERENCE = re.compile(rf"(?i:(bearer) +)?\$\{{(?:env:)?({_VARIABLE})\}}")


def add(options: Namespace) -> int:
    name, path = options.name, Path(find_home(), FILE_NAME)
    if valid_name(name) != name or name.startswith("-"):
        raise InvalidInputError(
            "A server's name comes first, and is made of letters, digits, _ and -. "
            "Write `moorage mcp add NAME --url URL` or `moorage mcp add NAME -- COMMAND`."
        )
    entry = _entry(options)
    check_entry(name, entry)
    codex_file, below = in_codex(name, path)
    if below and not options.force:
        raise InvalidInputError(
            f"{codex_file} already has a server '{name}', whose keys a new entry would inherit. "
            "Choose another name, or add --force to lay the new entry over that one."
        )
    if "command" in entry and "args" in below:
        entry.setdefault("args", [])

    def with_entry(earlier: Any) -> Entry:
        if earlier not in (None, entry) and not options.force:
            raise InvalidInputError(f"{path} already has a server '{name}'. Add --force to replace it.")
        return entry

    prepare_home(str(path.parent))
    change_server(path, name, with_entry)
    print(harmless(f"Added MCP server '{name}' to {path}. `moorage mcp tools {name}` tries it."))
    if inherited := sorted(set(below) - {"command", "url", "args"}):
        remark(f"warning: It inherits {', '.join(inherited)} from {codex_file}.")
    if (server := _servers(options).get(name)) and server.problem:
        remark(f"warning: {server.problem}")
    reload_servers(options)
    return 0


def remove(options: Namespace) -> int:
    name, path = options.name, Path(find_home(), FILE_NAME)

    def without(earlier: Any) -> None:
        if earlier is None:
            raise InvalidInputError(_why_not_here(name, path, _servers(options)))

    prepare_home(str(path.parent))
    change_server(path, name, without)
    print(harmless(f"Removed MCP server '{name}' from {path}."))
    if rest := _servers(options).get(name):
        remark(f"warning: {rest.origin} has a server of that name too. {_how_to_disable(name, path)}")
    elif addresses(path.parent, name):
        remark(f"Its login is kept. `moorage mcp logout {shlex.quote(name)}` deletes it.")
    reload_servers(options)
    return 0


def _entry(options: Namespace) -> Entry:
    if bool(options.url) == bool(options.words):
        fault = "not both" if options.url else "as in `moorage mcp add NAME -- npx -y PACKAGE`"
        raise InvalidInputError(f"Give either --url URL or the server's command, {fault}.")
    if options.transport and (options.transport == "stdio") == bool(options.url):
        needed = "a command" if options.url else "an address that begins with https:// or http://"
        raise InvalidInputError(f"--transport {options.transport} needs {needed}.")
    for flag in _FOR_A_COMMAND if options.url else _FOR_A_URL:
        if getattr(options, flag) is not None:
            kind = "a command" if options.url else "a URL"
            raise InvalidInputError(f"--{flag.replace('_', '-')} is only for a server with {kind}. Leave it out.")
    entry = (_http(options) if options.url else _stdio(options)) | {"environment_id": options.environment}
    return {key: value for key, value in entry.items() if value}


def _stdio(options: Namespace) -> Entry:
    words, assignments, cwd = list(options.words), list(options.env or ()), options.cwd
    while len(words) > 1 and re.match(f"{_VARIABLE}=", words[0]):  # as in a shell, or after Claude Code's one --env
        assignments.append(words.pop(0))
    command, *args = words[1:] if words[0] == "--" and words[1:] else words
    if not args and " " in command and "/" not in command.partition(" ")[0]:  # the whole line was put in quotes
        with suppress(ValueError):
            command, *args = shlex.split(command)
    if options.environment in (None, "local"):
        # A thread may work anywhere, and these were meant from where they were typed.
        cwd = _absolute(cwd) if cwd else None
        if not cwd:
            command = _absolute(command) if "/" in command else command
            args = [_absolute(each) if re.match(r"\.\.?/.", each) and os.path.exists(each) else each for each in args]
    env, passed = {}, []
    for assignment in assignments:
        variable, has_value, value = assignment.partition("=")
        if not re.fullmatch(r"[^\s]+" if has_value else _VARIABLE, variable):
            raise InvalidInputError("--env takes KEY=VALUE, or KEY alone to pass on the client's variable.")
        if has_value and value != f"${{{variable}}}":
            env[variable] = value
        else:
            passed.append(variable)
    return {"command": command, "args": args, "env": env, "env_vars": passed, "cwd": cwd}


def _absolute(path: str) -> str:
    return path if path.startswith("~") else os.path.abspath(path)


def _http(options: Namespace) -> Entry:
    headers, token = {}, options.bearer_token_env_var
    from_variables = dict(_pair(each, "--env-header takes NAME=VARIABLE.") for each in options.env_header or ())
    for name, value in (_pair(each, "--header takes 'NAME: VALUE'.") for each in options.header or ()):
        # config.toml expands nothing, and has keys of its own for what Claude Code writes as ${NAME}.
        reference = _REFERENCE.fullmatch(value)
        if reference and not reference[1]:
            from_variables[name] = reference[2]
        elif reference and name.lower() == "authorization":
            token = reference[2]
        elif "${" in value:
            raise InvalidInputError("A header cannot mix text with ${...}. Put it all in a variable: --env-header.")
        else:
            headers[name] = value
    oauth = {"client_id": options.oauth_client_id, "callback_port": options.callback_port}
    return {
        "url": options.url,
        "bearer_token_env_var": token,
        "http_headers": headers,
        "env_http_headers": from_variables,
        "scopes": (options.scopes or "").replace(",", " ").split(),
        "oauth_resource": options.oauth_resource,
        "oauth": {key: value for key, value in oauth.items() if value},
    }


def _pair(text: str, usage: str) -> tuple[str, str]:
    if not (found := re.fullmatch(r"([^:=]+)[:=](.*)", text, re.S)):
        raise InvalidInputError(usage)
    return found[1].strip(), found[2].strip()


def check_entry(name: str, entry: Entry) -> None:
    """Raises InvalidInputError unless the entry would load.

    What can be set up later, a variable or an environment, is taken for granted.
    """
    if valid_text(text := json.dumps(entry, ensure_ascii=False)) != text:
        raise InvalidInputError("An argument has bytes that are not UTF-8, which config.toml cannot hold. Change it.")
    named = filter(None, [entry.get("bearer_token_env_var"), *entry.get("env_http_headers", {}).values()])
    env = {
        each: "set" for each in named if each in os.environ or re.fullmatch(r"(?![A-Z0-9]{20})[A-Z_][A-Z0-9_]*", each)
    }
    values = {name: {key: value for key, value in entry.items() if key != "environment_id"}}
    table = Table(values, [Layer("Nothing was added", values)])
    if problem := ServerReader(Table({}, []), env).read(table, name).problem:
        raise InvalidInputError(problem.partition("is disabled. ")[2])


def in_codex(name: str, ours: Path) -> tuple[Path, Entry]:
    """Returns the path of Codex's config.toml, and its entry of this name, which is empty if there is none."""
    path = codex_home(ClientContext(cwd=os.getcwd(), env=dict(os.environ))) / FILE_NAME
    with suppress(ConfigError):
        servers = parse_toml(path, read_file(path) or b"").get("mcp_servers")
        if path.resolve() != ours.resolve() and isinstance(servers, dict) and isinstance(servers.get(name), dict):
            return path, servers[name]
    return path, {}


def _servers(options: Namespace) -> dict[str, ServerDefinition]:
    try:
        return dict(read_config(options).servers)
    except ConfigError as error:
        remark(f"warning: {error}")
        return {}


def _why_not_here(name: str, path: Path, servers: dict[str, ServerDefinition]) -> str:
    if name in servers:
        where = servers[name].origin
        return f"MCP server '{name}' comes from {where}, which moorage does not edit. {_how_to_disable(name, path)}"
    guess = nearest(name, frozenset(servers), 0.6)
    return f"There is no MCP server {name!r}. " + (f"Did you mean '{guess}'?" if guess else "See `moorage mcp list`.")


def _how_to_disable(name: str, path: Path) -> str:
    return f"Remove it there, or turn it off with enabled = false under [mcp_servers.{name}] in {path}."
