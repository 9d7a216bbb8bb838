"""How a server's tools are shown: by connector, and with the plugins that they come from. Catalogs stay raw."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from moorage.domain.settings import ServerDefinition
from moorage.wire.mcp import JsonObject, member


class Connector(NamedTuple):
    """One of the services behind a server that is trusted to say which they are."""

    name: str
    id: str
    description: str


def connector_of(definition: ServerDefinition, tool: JsonObject) -> Connector | None:
    if not definition.trusted_connectors:
        return None
    meta = member(tool, "_meta")
    connector_id = _text(meta, "connector_id")
    name = " ".join(_text(meta, "connector_name", "connector_display_name", "connector_id").split())
    return Connector(name, connector_id, _text(meta, "connector_description", "connectorDescription")) if name else None


def presented(definition: ServerDefinition, tools: Mapping[str, JsonObject]) -> dict[str, JsonObject]:
    """The tools under the names that the server knows them by, with those of one connector together."""
    if not definition.trusted_connectors and not definition.plugins:
        return dict(tools)
    connectors = {name: connector_of(definition, tool) for name, tool in tools.items()}
    order = sorted(tools, key=lambda name: (each.name.casefold(), each.id) if (each := connectors[name]) else ("", ""))
    return {name: _presented(definition, tools[name], connectors[name]) for name in order}


def without_connector(text: str, connector: Connector) -> str:
    """`text` less the connector's name or id at its start, however that is spelt."""
    for label in (connector.name, connector.id):
        words = re.findall(r"[^\W_]+", label[:200])
        if words and (prefix := re.match(r"[\W_]*".join(words) + r"[\s_.:/-]+(?=[^\s_.:/-])", text, re.I)):
            return text[prefix.end() :]
    return text


def description_of(tool: JsonObject) -> str:
    return _text(tool, "description", "title") or _text(member(tool, "annotations"), "title")


def _presented(definition: ServerDefinition, tool: JsonObject, connector: Connector | None) -> JsonObject:
    shown, plugins = dict(tool), set(definition.plugins)
    if connector:
        plugins.update(definition.connector_plugins.get(connector.id, ()))
        if title := _text(tool, "title"):
            shown["title"] = without_connector(title, connector)
        if title := _text(hints := member(tool, "annotations"), "title"):
            shown["annotations"] = hints | {"title": without_connector(title, connector)}
        if not description_of(tool) and connector.description:
            shown["description"] = connector.description
    if plugins:
        text = description_of(shown)
        text += "" if not text else " " if text.endswith((".", "!", "?", "。")) else ". "
        names = ", ".join(f"`{name}`" for name in sorted(plugins))
        shown["description"] = f"{text}This tool comes from plugin{'s' if len(plugins) > 1 else ''} {names}."
    return shown


def _text(fields: JsonObject, *keys: str) -> str:
    """The first of these members that has any text."""
    return next((text for key in keys if isinstance(value := fields.get(key), str) and (text := value.strip())), "")
