"""Several scratch homes on one Postgres database, with one workspace between them."""

from contextlib import ExitStack, closing

from harness import World, toml
from interop.postgres import query


class Node(World):
    def __init__(self, root, model, name, url, lease_seconds):
        self.name = name
        self._as_node = f"store = {toml(url)}\nnode_name = {toml(name)}\nnode_lease_sec = {lease_seconds}\n"
        super().__init__(root, model)

    def configure(self, top="", provider="", **servers):
        super().configure(self._as_node + top, provider, **servers)


class Cluster:
    def __init__(self, root, model, url):
        self.root, self.model, self.url = root, model, url
        self.workspace = root / "shared"
        self.workspace.mkdir()
        self._nodes = ExitStack()

    def node(self, name, lease_seconds=10):
        (self.root / name).mkdir()
        node = self._nodes.enter_context(closing(Node(self.root / name, self.model, name, self.url, lease_seconds)))
        node.workspace = self.workspace
        return node

    def owner(self, thread):
        """The name of its node, or None."""
        statement = (
            "SELECT name FROM moorage_threads t JOIN moorage_nodes n ON n.id = owner "
            "WHERE t.id = $1 AND expires_at > now()"
        )
        return next((name for (name,) in query(self.url, statement, thread)), None)

    def close(self):
        self._nodes.close()
