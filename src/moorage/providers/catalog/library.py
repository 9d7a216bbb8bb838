"""Looking a model up in genai-prices, the library of windows and prices.

It takes 30 MB, so only a worker imports it. Only the data that it ships with is read, and nothing is fetched.
"""

import re
from contextlib import suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from msgspec import Struct

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

PACKAGE = "genai-prices"

_HOSTED = re.compile(r"/|^o\d|claude|gpt-|codex|gemini|grok|deepseek|kimi|moonshot|glm|minimax|stral|command-|muse-")


class Listing(Struct, frozen=True):
    """What the library has on a model. It is kept in the home."""

    window: int | None = None
    price_step: int | None = None


def may_be_hosted(model: str) -> bool:
    """Tells whether the library could place a model by its name alone, as it must behind a local gateway."""
    return bool(_HOSTED.search(model.lower()))


def look_up(model: str, provider: str, url: str) -> Listing:
    """Finds a model at its provider, or else at its maker. This runs in a worker."""
    from genai_prices.types import TieredPrices

    if (found := _find(model, provider, url)) is None:
        return Listing()
    price = getattr(found.get_prices(datetime.now(UTC)), "input_mtok", None)
    steps = [tier.start for tier in price.tiers if tier.price > price.base] if isinstance(price, TieredPrices) else []
    return Listing(found.context_window, min(steps, default=None))


def _find(model: str, provider: str, url: str) -> "ModelInfo | None":
    from genai_prices.data_snapshot import get_snapshot

    bare = model.rpartition("/")[2]
    places = (model, None, url), (model, provider, None), (bare, None, None), (model, "openrouter", None)
    for name, provider_id, address in places:
        with suppress(LookupError):
            _, found = get_snapshot().find_provider_model(name, None, provider_id, address)
            if found.context_window:
                return found
    return None
