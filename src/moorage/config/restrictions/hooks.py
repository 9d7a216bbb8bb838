"""The hooks that do not run. Some of them are there to stop something, so none is left out in silence."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from moorage.config.hooks.declarations import EVENTS, Hook
from moorage.config.hooks.users import FILE_NAME, HookSwitches, in_file
from moorage.config.table import Table
from moorage.domain.hooks import snake_name
from moorage.wire.codec import valid_text

_BLOCK_CALLS = ("PreToolUse", "PermissionRequest", "")
"""A file that cannot be read has no event, and may have had any."""
_OF_PLUGINS = "moorage runs no plugin's hooks. Copy it into your own hooks.json"


def not_run(hooks: Iterable[Hook]) -> tuple[list[str], list[str]]:
    """Names the hooks that are on and do not run: those that could block a call, and then the others."""
    calls: dict[str, bool] = {}
    others: dict[str, bool] = {}
    for hook in hooks:
        if hook.is_enabled and not hook.runs:
            blocks = hook.event in _BLOCK_CALLS and not hook.is_async
            what = f"has a {hook.event} hook that does not run" if hook.event else "may have hooks, and none runs"
            sentence = valid_text(f"{hook.path} {what}: {hook.fault or hook.distrust}.")
            (calls if blocks else others)[sentence] = True
    return list(calls), list(others)


def plugins_hooks(root: Table, folders: Sequence[Path], switches: HookSwitches) -> Iterator[Hook]:
    """Yields the hooks in these plugins' folders, and those of Codex's plugins, found by the user's trust in them."""
    for folder in folders:
        found = in_file(Hook(path=str(folder / "hooks" / FILE_NAME), source="plugin"))
        yield from (replace(hook, fault=_OF_PLUGINS) for hook in found)
    trusted = [key for key, state in switches.states.items() if "trusted_hash" in state]
    plugins = root.values.get("plugins")
    for plugin, entry in plugins.items() if trusted and isinstance(plugins, dict) else ():
        if isinstance(entry, dict) and entry.get("enabled") is not False:
            for key in (key for key in trusted if key.startswith(f"{plugin}:")):
                for event in (event for event in EVENTS if f":{snake_name(event)}:" in key):
                    yield Hook(
                        path=f"Codex's plugin {plugin}", source="plugin", key=key, event=event, fault=_OF_PLUGINS
                    )
