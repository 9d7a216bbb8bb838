"""`moorage mcp list|tools|restart`: looking at the configured servers, and restarting one."""

import asyncio
import json
import shlex
from argparse import Namespace
from collections.abc import Iterable, Iterator
from pathlib import Path

from moorage import home as files
from moorage.auth.logins import Logins
from moorage.cli.commands.mcp.client import PooledServer, find_server, reach_server
from moorage.cli.connect.conversation import withheld_tools
from moorage.cli.settings import read_config
from moorage.cli.ui.terminal import harmless, one_line, remark, table
from moorage.cli.ui.values import kinds_of, properties_of, required_of
from moorage.client import link
from moorage.client.conversation import Conversation, Message
from moorage.domain.errors import MoorageError
from moorage.domain.secrets import bare_url, redact, secrets_in
from moorage.domain.settings import ServerDefinition
from moorage.pool.runners.programs import forget_programs
from moorage.process.child import Spawner

_LOGINS = {"unsupported": "-", "notLoggedIn": "needed", "bearerToken": "token", "oAuth": "logged in"}
_OFFERS = {"resources": "Resources", "resourceTemplates": "Resource templates", "prompts": "Prompts"}
_WIDTH = 112
_LONGEST_CHOICES = 60


def list_servers(options: Namespace) -> int:
    config = read_config(options)
    entries = asyncio.run(_entries(config.servers.values()))
    if options.json:
        print(json.dumps({"servers": entries, "warnings": config.warnings}, indent=2))
        return 0
    if entries:
        print(table([("SERVER", "STATE", "TRANSPORT", "LOGIN", "FROM", "COMMAND OR URL"), *map(_row, entries)]))
    else:
        print("No MCP server is configured. Add one with `moorage mcp add NAME -- COMMAND`, or with --url URL.")
    for warning in config.warnings:
        remark(f"warning: {warning}")
    return 0


def tools(options: Namespace) -> int:
    with reach_server(options) as server:
        offered, failures = {"tools": server.listing("tools")}, []
        for kind in _OFFERS:
            try:
                offered[kind] = server.listing(kind)
            except MoorageError as error:
                offered[kind] = []
                failures.append(f"{_OFFERS[kind]} could not be listed. {error}")
        withheld = withheld_tools(server.conversation).get(server.name, {})
    if options.json:
        print(json.dumps({**offered, "withheld": withheld}, indent=2))
    else:
        print(harmless("\n".join(_offer_lines(offered, withheld))))
    for failure in failures:
        remark(f"warning: {failure}")
    return 0


def restart(options: Namespace) -> int:
    name, caller = options.name, link.DaemonCaller("app-server", options.profile, options.overrides)
    sock = None if options.no_daemon else link.connect_if_running(files.find_home(), caller)
    daemon = Conversation(sock, "moorage-mcp") if sock else None
    rows = daemon.call("moorage/status", {})["servers"] if daemon else []
    if not any(each["name"] == name and each["holders"] for each in rows):  # an agent's or editor's is not configured
        find_server(options)
    forget_programs(Path(files.find_home()), name)  # a daemon does so too, but there may be none
    count = daemon.call("moorage/mcp/restart", {"server": name})["restarted"] if daemon else 0
    if count:
        print(
            harmless(
                f"Restarted '{name}'{f' ({count} of them)' if count > 1 else ''}. Calls under way get 30 s to finish."
            )
        )
    else:
        print(harmless(f"'{name}' is not running. It starts afresh when it is next needed."))
    return 0


async def _entries(servers: Iterable[ServerDefinition]) -> list[Message]:
    """Describes each server for the list. It is async only because a Spawner needs an event loop."""
    home = Path(files.find_home())
    logins = Logins(home, Spawner(home, home / "run"))
    return [_entry(server, logins) for server in servers]


def _entry(server: ServerDefinition, logins: Logins) -> Message:
    argv = (server.command, *server.args) if server.command else ()
    secrets = [*server.secrets, *secrets_in(server.env, ("", server.url) if server.url else argv)]
    return {
        "name": server.name,
        "transport": "http" if server.url else "stdio" if argv else None,
        "command": shlex.join(redact(word, secrets) for word in argv) or None,
        "url": server.url and redact(bare_url(server.url), secrets),
        "environment": server.environment and server.environment.name,
        "origin": server.origin,
        "plugins": server.plugins,
        "enabled": server.enabled,
        "problem": server.problem,
        "login": logins.access(server, {}, "/").status() if server.url else "unsupported",
    }


def _row(entry: Message) -> tuple[str, ...]:
    origin = f"plugin {', '.join(entry['plugins'])}" if entry["plugins"] else entry["origin"]
    user_home = f"{Path.home()}/"
    return (
        entry["name"],
        "unusable" if entry["problem"] else "enabled" if entry["enabled"] else "disabled",
        (entry["transport"] or "-") + (f" in {entry['environment']}" if entry["environment"] else ""),
        _LOGINS[entry["login"]],
        f"~/{origin.removeprefix(user_home)}" if origin.startswith(user_home) else origin,
        entry["url"] or entry["command"] or "-",
    )


def _offer_lines(offered: dict[str, list[Message]], withheld: dict[str, str]) -> Iterator[str]:
    usable = [tool for tool in offered["tools"] if tool["name"] not in withheld]
    yield f"Tools ({len(usable)})"
    for tool in usable:
        hints = tool.get("annotations")
        mark = "  [read-only]" if isinstance(hints, dict) and hints.get("readOnlyHint") is True else ""
        yield from _described(f"{tool['name']}{_signature(tool.get('inputSchema'))}{mark}", tool)
    if withheld:
        yield f"\nWithheld from the model ({len(withheld)})"
        for name, reason in withheld.items():
            yield from _described(name, {"description": reason})
    for kind, heading in _OFFERS.items():
        if offered[kind]:
            yield f"\n{heading} ({len(offered[kind])})"
        for each in offered[kind]:
            label = each.get("uri") or each.get("uriTemplate") or each.get("name")
            yield from _described(f"{label}{_signature(PooledServer.prompt_schema(each))}", each)


def _described(label: str, thing: Message) -> Iterator[str]:
    yield f"  {' '.join(label.splitlines())}"
    if text := one_line(str(thing.get("description") or thing.get("title") or ""), _WIDTH):
        yield f"      {text}"


def _signature(schema: object) -> str:
    """Spells out a schema's arguments as `moorage mcp call` takes them."""
    required = required_of(schema)
    words = {name: f"{name}=<{_takes(each, schema)}>" for name, each in properties_of(schema).items()}
    return "".join(f" {word}" if name in required else f" [{word}]" for name, word in words.items())


def _takes(schema: object, root: object) -> str:
    choices = schema.get("enum") if isinstance(schema, dict) else None
    if isinstance(choices, list) and 0 < len(listed := "|".join(map(str, choices))) <= _LONGEST_CHOICES:
        return listed
    return "|".join(kind for kind in kinds_of(schema, root) if kind != "null") or "any"
