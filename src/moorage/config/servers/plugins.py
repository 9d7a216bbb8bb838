"""The entries under [plugins]: folders in Codex's layout that bring MCP servers or claim connectors."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from moorage.config.layers import Layer
from moorage.config.servers.entries import ServerReader, valid_name
from moorage.config.servers.server_list import ServerList, parse_object, read_small, servers_of
from moorage.config.servers.variables import project_variables
from moorage.config.table import Table
from moorage.domain.errors import ConfigError
from moorage.domain.settings import ClientContext, ServerDefinition

MANIFESTS = (".codex-plugin/plugin.json", ".claude-plugin/plugin.json", ".cursor-plugin/plugin.json")

_PORTABLE_SCHEMA = "https://agent-plugins.org/schemas/"
_ROOT_VARIABLES = ("PLUGIN_ROOT", "CODEX_PLUGIN_ROOT", "CLAUDE_PLUGIN_ROOT")
_DATA_VARIABLES = ("PLUGIN_DATA", "CLAUDE_PLUGIN_DATA")
_LONGEST_NAME = 80


class Plugin(Struct, frozen=True):
    """One plugin's folder, and the servers, connectors and skills that it brings."""

    key: str
    """As it is called in the configuration."""
    name: str
    """As it is shown."""
    root: Path
    data: Path
    is_portable: bool
    """In the Agent Plugins layout: plugin.json and mcp.json at the top."""
    lists: tuple[ServerList, ...]
    connectors: frozenset[str]
    skill_roots: tuple[Path, ...]
    tuning: dict[str, Layer]
    """The user's changes to its servers."""


def read_plugins(root: Table, home: Path, client: ClientContext, warnings: list[str]) -> tuple[list[Plugin], list[str]]:
    """The plugins, and their folders. Those of broken ones count too, since whoever mends one decides what it runs."""
    if not isinstance(root.values.get("plugins", {}), dict):
        warnings.append(f'{root.where("plugins")} is ignored. Write [plugins.NAME] with path = "..." below it.')
        return [], []
    plugins, folders, entries = [], [], root.table("plugins")
    are_on = root.table("features").flag("plugins", True)
    for key in sorted(entries.values):
        try:
            # One without a path is installed by Codex from a marketplace, and is Codex's own affair.
            if "path" in (entry := entries.table(key)) and entry.flag("enabled", True):
                folders.append(folder := entry.path("path", client))
                plugins += [_read(key, entry, folder, home)] if are_on else []
        except ConfigError as error:
            warnings.append(f"Plugin {key!r} is left out. {error}")
    return plugins, list(map(str, folders))


def plugin_servers(plugins: Sequence[Plugin], reader: ServerReader, workspace: str) -> dict[str, ServerDefinition]:
    """Defines the servers of all plugins.

    Of two different servers with one name, the first counts. Plugins that bring the same server share it.
    """
    servers: dict[str, ServerDefinition] = {}
    for plugin in plugins:
        for name, server in dict(_defined(plugin, reader, workspace)).items():
            first = servers.setdefault(name, server)
            if replace(first, origin=server.origin, plugins=()) == server:
                servers[name] = replace(first, plugins=tuple(sorted({*first.plugins, plugin.name})))
    return servers


def clashes(plugins: Sequence[Plugin], servers: Mapping[str, ServerDefinition]) -> Iterator[str]:
    """Yields a warning for each plugin's server that another plugin's has displaced."""
    for plugin in plugins:
        for name in sorted({name for found in plugin.lists for name in found.entries()}):
            if (owners := servers[name].plugins) and plugin.name not in owners and servers[name].enabled:
                yield (
                    f"MCP server '{name}' of plugin {plugin.name!r} is left out, as plugin {owners[0]!r} brings "
                    "another of that name. Disable one of the plugins."
                )


def connector_claims(plugins: Sequence[Plugin]) -> dict[str, tuple[str, ...]]:
    """Gives the names of the plugins that claim each connector, by its id."""
    ids = sorted({connector for plugin in plugins for connector in plugin.connectors})
    return {each: tuple(sorted({plugin.name for plugin in plugins if each in plugin.connectors})) for each in ids}


def _read(key: str, entry: Table, folder: Path, home: Path) -> Plugin:
    if not os.path.isdir(root := Path(os.path.realpath(folder))):
        raise entry.error("path", f"must name the plugin's folder, and {folder} is none.")
    path = next((root / name for name in MANIFESTS if os.path.exists(root / name)), None)
    manifest = (_object(root, path) if path else None) or {}
    if portable := _portable_manifest(root, has_other=path is not None):
        # What is Codex's own stands in an extension, or else in the older manifest.
        extensions = portable.get("extensions")
        if isinstance(extensions, dict) and isinstance(extensions.get("com.openai"), dict):
            path, manifest = None, extensions["com.openai"]
        path, manifest = path or root / "plugin.json", manifest | {"name": portable.get("name"), "mcpServers": None}
    if path is None:
        raise entry.error("path", f"names {root}, which has no {MANIFESTS[0]}. Name the folder that has one.")
    interface = manifest.get("interface")
    names = [interface.get("displayName") if isinstance(interface, dict) else None, manifest.get("name"), key]
    shown = next(filter(None, map(_shown, names)), "plugin")
    sources = _parts(root, path, manifest, "mcpServers", "mcp.json" if portable else ".mcp.json")
    tuning = entry.table("mcp_servers")
    return Plugin(
        key=key,
        name=shown,
        root=root,
        data=home / "plugin-data" / valid_name(key),
        is_portable=bool(portable),
        lists=tuple(ServerList(file, root, servers_of(file, document)) for file, document in sources),
        connectors=frozenset(
            each for part in _parts(root, path, manifest, "apps", ".app.json") for each in _connectors(*part)
        ),
        skill_roots=_skill_roots(root, manifest.get("skills")),
        tuning={name: Layer(tuning.origin(name), tuning.table(name).values) for name in tuning.values},
    )


def _skill_roots(root: Path, named: object) -> tuple[Path, ...]:
    parts = [part for part in (named if isinstance(named, list) else [named]) if isinstance(part, str)]
    return tuple(root / part for part in ["skills", *parts] if not os.path.isabs(part) and ".." not in Path(part).parts)


def _portable_manifest(root: Path, *, has_other: bool) -> dict[str, Any] | None:
    """Reads a manifest in the Agent Plugins layout. Other programs have a plugin.json too, so only its schema tells."""
    try:
        document = _object(root, root / "plugin.json") or {}
    except ConfigError:
        if has_other:
            return None
        raise
    return document if str(document.get("$schema")).startswith(_PORTABLE_SCHEMA) else None


def _shown(name: object) -> str:
    """Cuts a plugin's name to one short line, since it goes into descriptions that the model reads."""
    text = " ".join(name.split()) if isinstance(name, str) else ""
    return "".join(filter(str.isprintable, text[:_LONGEST_NAME]))


def _object(root: Path, path: Path) -> dict[str, Any] | None:
    data = read_small(path, lambda real: Path(real).is_relative_to(root), "the plugin's folder")
    return None if data is None else parse_object(path, data)


def _parts(
    root: Path, path: Path, manifest: dict[str, Any], key: str, usual: str
) -> Iterator[tuple[Path, dict[str, Any]]]:
    """Yields the documents under one key of a manifest.

    The manifest names a file, or several, or has the content in place. Otherwise it is in the usual file.
    """
    value = manifest.get(key)
    for part in (value if isinstance(value, list) else [value]) if value else [usual]:
        if isinstance(part, dict):
            yield path, part if key in part else {key: part}
        elif not isinstance(part, str) or "\0" in part or os.path.isabs(part) or ".." in Path(part).parts:
            raise ConfigError(f'{path}: {key} must name a file in the plugin\'s folder. Write "./{usual}".')
        elif (document := _object(root, root / part)) is not None:
            yield root / part, document
        elif value:
            raise ConfigError(f"{path}: {key} names {root / part}, which does not exist. Add it, or remove the key.")


def _connectors(path: Path, document: dict[str, Any]) -> list[str]:
    apps = document.get("apps", {})
    if not isinstance(apps, dict) or not all(isinstance(app, dict) and "id" in app for app in apps.values()):
        raise ConfigError(f'{path} must give each connector an id. Write {{"apps": {{"NAME": {{"id": "..."}}}}}}.')
    return [connector for app in apps.values() if (connector := str(app["id"] or "").strip())]


def _defined(plugin: Plugin, reader: ServerReader, workspace: str) -> Iterator[tuple[str, ServerDefinition]]:
    known = project_variables(Path(workspace)) | dict.fromkeys(_ROOT_VARIABLES, str(plugin.root))
    known |= dict.fromkeys(_DATA_VARIABLES, str(plugin.data))
    for found in plugin.lists:
        for name, entry in found.entries().items():
            if plugin.is_portable or (isinstance(entry, dict) and found.variables(entry) & set(_DATA_VARIABLES)):
                with suppress(OSError):  # the server says so, if it minds
                    plugin.data.mkdir(0o700, parents=True, exist_ok=True)
            server = found.define(name, entry, reader, known, plugin.tuning.get(name))
            if plugin.is_portable and server.command and not server.environment:
                given = {"PLUGIN_ROOT": str(plugin.root), "PLUGIN_DATA": str(plugin.data)}
                server = replace(server, cwd=server.cwd or str(plugin.root), env=server.env | given)
            # What begins with ./ is the plugin's own file, and never one that the workspace happens to have.
            words = (server.command, *server.args)
            if not server.cwd and not server.environment and any(word.startswith("./") for word in words):
                server = replace(server, cwd=str(plugin.root))
            yield name, server
