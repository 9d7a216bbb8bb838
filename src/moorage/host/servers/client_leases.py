"""Leases for a client that uses MCP servers without a thread."""

from collections.abc import Mapping

from moorage.config.load import Config
from moorage.domain import events as e
from moorage.domain.settings import ClientContext, ServerDefinition
from moorage.host.servers.leases import LeaseSet, Offer
from moorage.host.services import Services
from moorage.pool.holder import Holder
from moorage.pool.holder import Serve as Serve
from moorage.pool.holder import by_asking as by_asking
from moorage.wire.mcp import JsonObject


def client_leases(services: Services, client: ClientContext, holder: Holder) -> LeaseSet:
    """Makes a set of leases on the client's servers. The caller moves it to a workspace, and releases it."""

    def servers_in(workspace: str) -> Mapping[str, ServerDefinition]:
        config = Config(services.home, client)
        holder.sharing_on = config.sharing
        return config.servers_in(workspace)

    return LeaseSet(services, servers_in, client, holder, on_demand=True)


async def offers(services: Services, client: ClientContext, only: str | None) -> list[Offer]:
    """What the client's servers offer. Only those with no catalog are started, and only for the listing."""
    leases = client_leases(services, client, _CatalogReader())
    try:
        leases.move_to(client.cwd)
        return await leases.offers(only)
    finally:
        leases.release()


class _CatalogReader:
    """Holds leases only to read catalogs."""

    label = "a status request"
    sharing_on = True

    def serving(self, server: str) -> Serve:
        return by_asking(server, self.ask)

    async def ask(self, server: str, params: JsonObject) -> e.Answer:
        return e.Answer("decline")

    def tell(self, news: e.ServerNews) -> None:
        pass
