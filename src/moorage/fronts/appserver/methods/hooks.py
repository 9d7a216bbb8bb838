"""The app-server's list of hooks."""

import asyncio
import os

from moorage.config.hooks.declarations import Hook
from moorage.config.load import Config
from moorage.config.restrictions.hooks import not_run
from moorage.domain.errors import InvalidInputError
from moorage.domain.hooks import camel_name
from moorage.fronts.appserver.connection import AppServerConnection, Method
from moorage.fronts.appserver.methods.config import current_config
from moorage.wire.appserver import Params
from moorage.wire.mcp import JsonObject

_MOST_CWDS = 1000


class HooksList(Params):
    cwds: list[str] | None = None


async def hooks_list(connection: AppServerConnection, params: HooksList) -> JsonObject:
    config, here = await current_config(connection), connection.client.cwd
    if len(params.cwds or ()) > _MOST_CWDS or any("\0" in each for each in params.cwds or ()):
        raise InvalidInputError(f"cwds may have up to {_MOST_CWDS} directories, with no NUL character")
    cwds = [os.path.join(here, each) for each in params.cwds or [here]]
    return {"data": await asyncio.to_thread(lambda: [_entry(config, cwd) for cwd in cwds])}


def _entry(config: Config, cwd: str) -> JsonObject:
    hooks = config.hooks_in(cwd)
    calls, others = not_run(each for each in hooks if each.fault)
    listed = [_listed(each, order) for order, each in enumerate(each for each in hooks if not each.fault)]
    return {"cwd": cwd, "hooks": listed, "warnings": calls + others, "errors": []}


def _listed(hook: Hook, order: int) -> JsonObject:
    return {
        "key": hook.key,
        "eventName": camel_name(hook.event),
        "handlerType": "command",
        "command": hook.line,
        "async": hook.is_async,
        "matcher": hook.matcher,
        "timeoutSec": max(int(hook.seconds), 1),
        "statusMessage": hook.status_message,
        "additionalContextLimit": hook.context_tokens,
        "sourcePath": hook.path,
        "source": hook.source,
        "pluginId": None,
        "displayOrder": order,
        "enabled": hook.is_enabled,
        "isManaged": hook.trust == "managed",
        "currentHash": hook.digest,
        "trustStatus": hook.trust,
    }


METHODS: dict[str, Method] = {"hooks/list": (HooksList, hooks_list)}
