"""Codex's hooks, which moorage does not run. Some of them are there to stop something."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from moorage.config.layers import Layer, read_file
from moorage.config.servers.server_list import parse_object
from moorage.config.table import Table
from moorage.domain.errors import ConfigError

FILE_NAME = "hooks.json"
BLOCK_CALLS = {"PreToolUse": "pre_tool_use", "PermissionRequest": "permission_request"}
"""Events, each with its name in the keys of `hooks.state`."""
BLOCK_TEXT = {
    "UserPromptSubmit": "user_prompt_submit",
    "PostToolUse": "post_tool_use",
    "PreModelRequest": "pre_model_request",
}
"""These can keep text from the model, which no policy makes up for."""


def hooks_are_on(root: Table) -> bool:
    features = root.table("features")
    return features.flag("hooks", features.flag("codex_hooks", True))


def hook_states(root: Table) -> dict[str, Any]:
    """Gives what the user has said of single hooks, by Codex's key for each."""
    states = hooks.get("state") if isinstance(hooks := root.values.get("hooks"), dict) else None
    return {key: each for key, each in states.items() if isinstance(each, dict)} if isinstance(states, dict) else {}


def users_hooks(root: Table, layers: Sequence[Layer], files: Sequence[Path]) -> tuple[list[str], list[str]]:
    """Names the hooks that could block a call, and then those that could hold back text. All sources add up."""
    if not hooks_are_on(root):
        return [], []
    sources, faults, states = {layer.origin: layer.values.get("hooks") for layer in layers}, [], hook_states(root)
    for path in dict.fromkeys(files):
        try:
            if data := read_file(path):
                sources[str(path)] = parse_object(path, data).get("hooks")
        except ConfigError as error:
            faults.append(f"{error} It may have hooks that could block a call, and moorage runs no hooks.")
    calls, text = (
        [
            *(each for origin, hooks in sources.items() for each in blocking_hooks(origin, hooks, events, states)),
            *_of_installed_plugins(root, events, states),
        ]
        for events in (BLOCK_CALLS, BLOCK_TEXT)
    )
    return faults + calls, text


def blocking_hooks(origin: str, hooks: Any, events: dict[str, str], states: dict[str, Any]) -> Iterator[str]:
    """Yields a sentence for each of `events` that has a hook which is on, and which Codex would wait for."""
    for event, name in events.items() if isinstance(hooks, dict) else ():
        keys = (f"{origin}:{name}:{place}" for place in _awaited(hooks.get(event, [])))
        if any(states.get(key, {}).get("enabled") is not False for key in keys):
            yield _sentence(origin, event)


def _of_installed_plugins(root: Table, events: dict[str, str], states: dict[str, Any]) -> Iterator[str]:
    """Finds the hooks of the plugins that Codex has installed, by the trust that the user has given to them."""
    trusted = [key for key, state in states.items() if "trusted_hash" in state and state.get("enabled") is not False]
    plugins = root.values.get("plugins")
    for plugin, entry in plugins.items() if trusted and isinstance(plugins, dict) else ():
        if isinstance(entry, dict) and entry.get("enabled") is not False:
            for event, name in events.items():
                if any(key.startswith(f"{plugin}:") and f":{name}:" in key for key in trusted):
                    yield _sentence(f"Codex's plugin {plugin}", event)


def _awaited(groups: Any) -> Iterator[str]:
    """Yields the place of each handler that does not run in the background. One in an odd shape counts."""
    for outer, group in enumerate(groups if isinstance(groups, list) else [groups]):
        handlers = group.get("hooks") if isinstance(group, dict) else None
        for inner, handler in enumerate(handlers if isinstance(handlers, list) else [handlers]):
            if not (isinstance(handler, dict) and handler.get("async") is True):
                yield f"{outer}:{inner}"


def _sentence(origin: str, event: str) -> str:
    what = "block a call" if event in BLOCK_CALLS else "keep text from the model"
    return f"{origin} has a {event} hook, which could {what}, and moorage runs no hooks."
