"""Names for MCP tools that every model API accepts. Each follows from its own tool, unless that makes it ambiguous."""

import re
from collections import defaultdict
from collections.abc import Iterable
from hashlib import blake2b
from typing import NamedTuple

from moorage.config.servers.entries import CONNECTOR_SERVER
from moorage.tools.mcp.presentation import Connector, without_connector

LONGEST = 64
_SERVER_AT_LEAST = 12
_CONNECTOR_AT_MOST = 20
_INVALID = re.compile(r"[^a-zA-Z0-9_-]")


class NameRequest(NamedTuple):
    """The name that a tool would like to have."""

    name: str
    rank: int
    """Where two tools request one name, the higher rank gets it."""
    server: str
    tool: str
    is_connectors: bool


def request_name(server: str, tool: str, connector: Connector | None = None) -> NameRequest:
    """`mcp__server__tool` or `mcp__server__connector__tool`, with a digest if that is invalid or long."""
    short, rank = tool, 0
    if connector:
        group, rest = _group(connector), _slug(without_connector(tool, connector)) or "tool"
        short, rank = f"{group}__{rest}", 3 if tool == f"{group}_{rest}" else 2
    name = f"mcp__{server}__{short}"
    is_spelt_out = not connector or tool.isascii()
    if len(name) > LONGEST or not is_spelt_out or _INVALID.search(name):
        name, rank = _digested(server, short, (server, tool)), rank + 1
    return NameRequest(name, rank, server, tool, connector is not None)


def settled(requests: Iterable[NameRequest]) -> dict[NameRequest, str]:
    """Gives each request a distinct name, so that only a connector's tool looks like a connector's."""
    requests = list(requests)
    hosts = {CONNECTOR_SERVER, *(each.server for each in requests if each.is_connectors)}
    rivals = defaultdict[str, list[NameRequest]](list)
    for each in requests:
        rivals[_without_pose(each.name, each, hosts)].append(each)
    names: dict[NameRequest, str] = {}
    losers: list[NameRequest] = []
    for name, wishes in rivals.items():
        wishes.sort(key=lambda each: each.rank)
        if len(wishes) == 1 or wishes[-1].rank > wishes[-2].rank:
            names[wishes.pop()] = name
        losers += wishes
    taken = set(rivals)
    for each in sorted(losers):
        identity: tuple[str, ...] = (each.server, each.tool)
        while (name := _without_pose(_digested(each.server, each.tool, identity), each, hosts)) in taken:
            identity += (name,)
        taken.add(name)
        names[each] = name
    return names


def _without_pose(name: str, owner: NameRequest, hosts: set[str]) -> str:
    """Changes a name whose `__` would make it pass for a connector's tool. `hosts` are servers with connectors."""
    for host in hosts - {owner.server} if owner.is_connectors else hosts:
        if name.startswith(prefix := f"mcp__{host}__") and "__" in name[len(prefix) :]:
            return _digested(owner.server.replace("_", "-"), owner.tool, (owner.server, owner.tool, name))
    return name


def _group(connector: Connector) -> str:
    return (_slug(connector.name) or _slug(connector.id) or "app")[:_CONNECTOR_AT_MOST].rstrip("_")


def _slug(text: str) -> str:
    return "_".join(re.findall(r"[a-z0-9]+", text.lower()))


def _digested(server: str, tool: str, identity: tuple[str, ...]) -> str:
    digest = blake2b(ascii(identity).encode(), digest_size=4).hexdigest()
    room = LONGEST - len(f"mcp___{digest}__")
    server = server[: max(_SERVER_AT_LEAST, room - len(tool))]
    return _INVALID.sub("_", f"mcp__{server}_{digest}__{tool[: room - len(server)]}")
