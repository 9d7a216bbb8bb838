"""HTTP connections that are made from an environment, so that its names and its loopback apply."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from moorage.net.forwarders import Forwarders
from moorage.net.http import Http
from moorage.process.child import Spawner

if TYPE_CHECKING:
    import aiohttp


class Tunnel(Http):
    """An HTTP session whose connections go through an environment's launcher.

    `env` and `cwd` are the launcher's own, on this machine. TLS ends here, so the far side relays ciphertext.
    """

    def __init__(self, spawner: Spawner, launcher: Sequence[str], env: Mapping[str, str], cwd: str) -> None:
        super().__init__()
        self._forwarders = Forwarders(spawner, launcher, env, cwd)

    async def close(self) -> None:
        await super().close()
        await self._forwarders.close()

    def _connector(self) -> aiohttp.BaseConnector:
        from moorage.net.tunnel_connector import TunnelConnector

        return TunnelConnector(self._forwarders)
