"""Catalogs on disk. The cache is an aid: if it fails, servers are started to be listed."""

import asyncio
import logging
from typing import Protocol

from moorage.domain.errors import StoreError
from moorage.pool.catalog.catalog import Catalog
from moorage.pool.key import Launch
from moorage.wire.codec import decode_own, encode

log = logging.getLogger(__name__)


class CatalogStore(Protocol):
    """The part of the store that keeps catalogs. Its `secret` keys the digests that name them."""

    secret: bytes

    async def load_catalog(self, key: str) -> bytes | None: ...

    async def save_catalog(self, key: str, body: bytes) -> None: ...


async def recall(store: CatalogStore, launch: Launch, fingerprint: str) -> tuple[Catalog | None, Catalog | None]:
    """Loads the catalog of this server in this workspace, or failing that, as second value, its catalog in another."""
    own = await _load(store, launch.key)
    if own and (own.fingerprint == fingerprint or not launch.definition.url):  # never one that another login was shown
        return own, None
    here, elsewhere = [await _load(store, key) for key in (launch.local_family, launch.family)]
    if here and here.fingerprint == fingerprint:
        return here, None
    if elsewhere is None or elsewhere.fingerprint != fingerprint:
        return None, None
    # A connector's tools depend on the account and not on the directory, and they are refreshed in any case.
    return (elsewhere, None) if launch.definition.trusted_connectors else (None, elsewhere)


async def remember(store: CatalogStore, launch: Launch, catalog: Catalog) -> None:
    body, keys = encode(catalog), {launch.key, launch.local_family, launch.family}
    try:
        await asyncio.gather(*(store.save_catalog(key, body) for key in keys))
    except StoreError as error:
        log.warning("the catalog of MCP server %r was not saved: %s", launch.name, error)


async def _load(store: CatalogStore, key: str) -> Catalog | None:
    try:
        body = await store.load_catalog(key)
        return decode_own(body, Catalog) if body else None
    except (StoreError, ValueError) as error:
        log.warning("a saved catalog was left out: %s", error)
        return None
