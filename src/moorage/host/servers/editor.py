"""The servers that an editor has given a thread. The log has their digest; they themselves stay in memory."""

from collections.abc import Iterable, Mapping
from hashlib import blake2b
from typing import Any, NamedTuple

from moorage.config.servers.editor import read_editor_servers
from moorage.domain.commands import FreezeTools, UseEditorServers
from moorage.domain.settings import ServerDefinition
from moorage.domain.state import ThreadState
from moorage.pool.lease import Lease
from moorage.wire.codec import encode

MOST_REMEMBERED = 1024


class EditorSpec(NamedTuple):
    """An editor's servers, with the digest that stands for them in a thread's log."""

    digest: str
    servers: Mapping[str, ServerDefinition]


class EditorList(NamedTuple):
    """What came of one list of servers."""

    spec: EditorSpec | None
    """None if no server is usable."""
    entries: list[Any]
    """The usable entries, as they were given."""
    warnings: list[str]


def change_to(spec: EditorSpec | None) -> UseEditorServers:
    """The command that gives a thread these servers, or with None, takes its editor's servers away."""
    return UseEditorServers(spec.digest, tuple(spec.servers)) if spec else UseEditorServers(None, ())


class EditorSpecs:
    """Editors' servers by digest, so that a thread finds its own again when it is loaded anew or forked."""

    def __init__(self, secret: bytes) -> None:
        self._secret = secret
        self._specs: dict[str, EditorSpec] = {}

    def read(self, entries: Any) -> EditorList:
        """Reads and remembers an editor's list of servers. Raises InvalidInputError for what is no list."""
        servers, kept, warnings = read_editor_servers(entries)
        if not servers:
            return EditorList(None, kept, warnings)
        digest = blake2b(encode(servers), key=self._secret, digest_size=20).hexdigest()
        self._specs[digest] = EditorSpec(digest, servers)
        spec = self.find(digest)
        if len(self._specs) > MOST_REMEMBERED:
            del self._specs[next(iter(self._specs))]
        return EditorList(spec, kept, warnings)

    def urls_of(self, name: str) -> list[str]:
        """Gives the URLs of the servers of that name, the latest first."""
        servers = (spec.servers.get(name) for spec in reversed(self._specs.values()))
        return list(dict.fromkeys(server.url for server in servers if server and server.url))

    def find(self, digest: str | None) -> EditorSpec | None:
        if digest is None or digest not in self._specs:
            return None
        spec = self._specs[digest] = self._specs.pop(digest)  # the last to be used is the last to go
        return spec


def tools_to_freeze(state: ThreadState, leases: Iterable[Lease]) -> FreezeTools | None:
    """The command that records the tools of the editor's servers, if any. An unlisted one counts as unchanged."""
    listed = {each.definition.name: each.tools for each in leases if each.definition.is_editors and each.catalog}
    news = {name: tools for name, tools in listed.items() if state.frozen_tools.get(name) != tools}
    return FreezeTools(news) if news else None
