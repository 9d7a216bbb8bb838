"""Which servers one client of the hub has asked for."""

import os
import re
from pathlib import Path

from msgspec.structs import replace

from moorage.config.load import Config
from moorage.config.restrictions.administrator import read_administered
from moorage.config.restrictions.requirements import Requirements
from moorage.config.servers.entries import POOL_KEYS, valid_name
from moorage.config.servers.hub_entries import HubCall, passed_on, unwrapped
from moorage.domain.errors import ConfigError, ServerError
from moorage.domain.settings import ClientContext, ServerDefinition
from moorage.domain.variables import with_users_path

Target = HubCall

_RUNNER = re.compile(r"npx|bunx|uvx|node|python[\d.]*")
# The agent has timeouts of its own, and a first start may have to download the server.
_STARTUP_SECONDS = 300
_CALL_SECONDS = 24 * 3600


def is_single(target: Target) -> bool:
    return bool(target.command or target.server)


def servers_of(target: Target, home: Path, client: ClientContext) -> tuple[dict[str, ServerDefinition], bool]:
    """Returns the target's servers, and whether sharing is on. Raises ConfigError or ServerError."""
    if target.command:
        return _wrapped(target, home, client)
    config = Config(home, client)
    usable = {name: each for name, each in config.servers.items() if each.enabled and not each.problem}
    if (name := target.server) is None:
        return usable, config.sharing
    if name in usable:
        return {name: usable[name]}, config.sharing
    if found := config.servers.get(name):
        raise ServerError(found.problem or f"MCP server '{name}' is disabled: its entry says enabled = false.")
    raise ServerError(
        f"There is no MCP server '{name[:200]}'; there are: {', '.join(usable) or 'none'}. "
        "For one that is not configured, run `moorage hub -- COMMAND ARGS...`."
    )


def _wrapped(target: Target, home: Path, client: ClientContext) -> tuple[dict[str, ServerDefinition], bool]:
    server = unwrapped(
        ServerDefinition(
            name=valid_name(target.name or _name_for(target.command)),
            origin="the command line",
            command=target.command[0],
            args=tuple(target.command[1:]),
            env=passed_on(with_users_path(client.env), target.env) if target.env is None else {},
            env_vars=tuple(target.env or ()),
            startup_timeout_sec=_STARTUP_SECONDS,
            tool_timeout_sec=_CALL_SECONDS,
        )
    )
    if server.problem:
        raise ServerError("The wrapped command is `moorage hub`, which would contain itself. Wrap a server's command.")
    if problem := Requirements(read_administered()).screened(server, ()).problem:
        raise ServerError(f"{problem} If it is listed under another name, give that with --name.")
    try:
        config = Config(home, client)
    except ConfigError:  # a fault in a file that this agent does not use must not cost it its server
        return {server.name: server}, True
    rules = config.for_editor(server)
    return {server.name: replace(server, **{key: getattr(rules, key) for key in POOL_KEYS})}, config.sharing


def _name_for(command: tuple[str, ...]) -> str:
    program = os.path.basename(command[0])
    operands = [word for word in command[1:] if not word.startswith("-")] if _RUNNER.fullmatch(program) else []
    return re.sub(r"(?<=.)@.*|\.(py|[cm]?js)$", "", os.path.basename(operands[0]) if operands else program)[:40]
