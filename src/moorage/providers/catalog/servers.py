"""Asking a server on this machine or network which models it has, and with how large a window it runs one.

No API has a common way to ask, so each kind of server's own is tried. A server that is none of them gets only GETs.
"""

import re
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple
from urllib.parse import urlencode

from moorage.domain.provider import ProviderDefinition
from moorage.providers.fields import objects_at, text_at
from moorage.providers.http import Endpoint, is_local_address
from moorage.wire.mcp import JsonObject

LOCAL_PROVIDERS = ("ollama", "lmstudio", "llama.cpp", "vllm")

_OLLAMAS_EFFORTS = ("none", "low", "medium", "high")
_LEAST_WINDOW, _LARGEST_WINDOW = 256, 100_000_000
_MOST_MODELS = 200
_LONGEST_NAME = 200


class Served(NamedTuple):
    """What a server says of a model."""

    window: int | None = None
    efforts: tuple[str, ...] | None = None
    is_final: bool = True
    """False until the server has loaded the model, which is when it chooses the window."""


def is_local(definition: ProviderDefinition) -> bool:
    """Tells whether a provider is a server of the user's own, by its kind or by its address."""
    return definition.id in LOCAL_PROVIDERS or is_local_address(definition.base_url)


async def model_names(endpoint: Endpoint) -> tuple[str, ...]:
    """Lists the models that a server can chat with. Raises OSError if it cannot be reached."""
    names = (text_at(row, "id") for row in await _listed(endpoint))
    usable = (name for name in names if 0 < len(name) <= _LONGEST_NAME and name.isprintable() and "embed" not in name)
    return tuple(usable)[:_MOST_MODELS]


async def ask_about(endpoint: Endpoint, model: str) -> Served:
    """Tries each kind of server's way, and first that of the provider's name. Raises OSError."""
    for kind in sorted(_WAYS, key=lambda kind: kind != endpoint.id):
        if served := await _WAYS[kind](endpoint, model):
            return served
    return Served()


async def _llama_cpp(endpoint: Endpoint, model: str) -> Served | None:
    """A server with one model ignores the query, and one with several needs it."""
    props = await endpoint.read(f"{_root(endpoint)}/props?{urlencode({'model': model, 'autoload': 'false'})}")
    window = _window(props, "default_generation_settings", "n_ctx")
    return Served(window) if window else None


async def _ollama(endpoint: Endpoint, model: str) -> Served | None:
    running = await endpoint.read(f"{_root(endpoint)}/api/ps")
    if "models" not in running:
        return None
    shown = await endpoint.read(f"{_root(endpoint)}/api/show", {"model": model})
    abilities = shown.get("capabilities")
    efforts = (_OLLAMAS_EFFORTS if "thinking" in abilities else ()) if isinstance(abilities, list) else None
    for row in objects_at(running, "models"):
        is_it = text_at(row, "name").lower() in (model.lower(), f"{model.lower()}:latest")
        if is_it and (loaded := _window(row, "context_length")):
            return Served(loaded, efforts)
    # The length that a model was trained for holds only where Ollama never loads it, as for its hosted models.
    written = re.search(r"^num_ctx\s+(\d{3,8})\s*$", text_at(shown, "parameters"), re.M)
    about = info if isinstance(info := shown.get("model_info"), dict) else {}
    trained = next((_window(about, key) for key in about if key.endswith(".context_length")), None)
    return Served(int(written[1]) if written else trained, efforts, is_final=False)


async def _lm_studio(endpoint: Endpoint, model: str) -> Served | None:
    for row in objects_at(await endpoint.read(f"{_root(endpoint)}/api/v0/models"), "data"):
        if row.get("id") == model and "max_context_length" in row:
            loaded = _window(row, "loaded_context_length")
            return Served(loaded or _window(row, "max_context_length"), is_final=bool(loaded))
    return None


async def _vllm(endpoint: Endpoint, model: str) -> Served | None:
    """Others that follow OpenAI's list of models add the window to it as well, each under its own name."""
    for row in await _listed(endpoint):
        paths = ("max_model_len",), ("meta", "n_ctx"), ("context_length",), ("context_window",), ("max_input_tokens",)
        if row.get("id") == model and (window := next(filter(None, (_window(row, *path) for path in paths)), None)):
            return Served(window)
    return None


_WAYS: dict[str, Callable[[Endpoint, str], Awaitable[Served | None]]] = {
    "llama.cpp": _llama_cpp,
    "ollama": _ollama,
    "lmstudio": _lm_studio,
    "vllm": _vllm,
}


async def _listed(endpoint: Endpoint) -> list[JsonObject]:
    base = endpoint.definition.base_url
    url = f"{_root(endpoint)}/v1" if endpoint.definition.wire_api == "anthropic" else base
    return objects_at(await endpoint.read(f"{url}/models"), "data")


def _root(endpoint: Endpoint) -> str:
    return endpoint.definition.base_url.removesuffix("/v1")


def _window(found: Any, *path: str) -> int | None:
    for key in path:
        found = found.get(key) if isinstance(found, dict) else None
    return found if isinstance(found, int) and _LEAST_WINDOW <= found <= _LARGEST_WINDOW else None
