"""The app-server's requests that read and write the configuration."""

import asyncio
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Annotated, Any, Literal
from weakref import WeakKeyDictionary

from msgspec import Meta

from moorage.config.edit.key_paths import Edit, KeyPath, VersionConflictError, key_path, value_at
from moorage.config.layers import FILE_NAME, OVERRIDES, Layer, merge
from moorage.config.load import Config
from moorage.config.shown import leaves, version_of, without_secrets
from moorage.domain.errors import ConfigError
from moorage.fronts.appserver.connection import AppServerConnection, Method
from moorage.wire.appserver import Params
from moorage.wire.codec import valid_text
from moorage.wire.jsonrpc import INVALID_REQUEST, RpcError
from moorage.wire.mcp import JsonObject


class ConfigRead(Params):
    include_layers: bool | None = None
    cwd: str | None = None


class ConfigEdit(Params):
    key_path: Annotated[str, Meta(max_length=1000)]
    value: Any
    merge_strategy: Literal["replace", "upsert"]


class ValueWrite(ConfigEdit):
    file_path: str | None = None
    expected_version: str | None = None


class BatchWrite(Params):
    edits: Annotated[list[ConfigEdit], Meta(max_length=1000)]
    file_path: str | None = None
    expected_version: str | None = None
    reload_user_config: bool | None = None


_locks: WeakKeyDictionary[AppServerConnection, asyncio.Lock] = WeakKeyDictionary()
"""A client's reads and writes take effect in the order in which it sent them."""


async def current_config(connection: AppServerConnection) -> Config:
    """Reads the client's configuration, after the writes that it has asked for."""
    async with _locks.setdefault(connection, asyncio.Lock()):
        return await asyncio.to_thread(connection.host.config, connection.context(None))


async def write_edits(
    connection: AppServerConnection, edits_for: Callable[[dict[str, Any]], Sequence[Edit]], expected: str | None = None
) -> str:
    """Writes edits to moorage's own file, and gives the file's new version."""

    def write() -> str:
        from moorage.config.edit.values import write_config  # few clients write the configuration

        return write_config(connection.host.home_directory, connection.context(None), edits_for, expected)

    async with _locks.setdefault(connection, asyncio.Lock()):
        return await asyncio.to_thread(write)


async def config_read(connection: AppServerConnection, params: ConfigRead) -> JsonObject:
    cwd = os.path.join(connection.client.cwd, (params.cwd or "").partition("\0")[0])
    return await asyncio.to_thread(_described, await current_config(connection), cwd, bool(params.include_layers))


async def value_write(connection: AppServerConnection, params: ValueWrite) -> JsonObject:
    batch = BatchWrite(edits=[params], file_path=params.file_path, expected_version=params.expected_version)
    return await batch_write(connection, batch)


async def batch_write(connection: AppServerConnection, params: BatchWrite) -> JsonObject:
    own, named = connection.host.home_directory / FILE_NAME, params.file_path
    if named is not None and (
        "\0" in named or os.path.realpath(os.path.join(connection.client.cwd, named)) != os.path.realpath(own)
    ):
        raise _refusal("configLayerReadonly", f"moorage writes only its own {own}. Leave filePath out.")
    try:
        edits = [Edit(key_path(each.key_path), each.value, each.merge_strategy == "upsert") for each in params.edits]
        version = await write_edits(connection, lambda _: edits, params.expected_version)
    except ConfigError as error:
        code = "configVersionConflict" if isinstance(error, VersionConflictError) else "configValidationError"
        raise _refusal(code, str(error)) from None
    if params.reload_user_config:
        connection.host.reload_servers()
    overridden = None
    with suppress(ConfigError):  # it was as broken before
        config = await current_config(connection)
        overridden = next(filter(None, (_overridden(config, edit.path) for edit in edits)), None)
    return {
        "status": "okOverridden" if overridden else "ok",
        "version": version,
        "filePath": valid_text(str(own)),
        "overriddenMetadata": overridden,
    }


async def requirements_read(connection: AppServerConnection, _: Params) -> JsonObject:
    """Reports the administrator's requirements that limit what a client may choose."""
    requirements = (await current_config(connection)).requirements
    root, bounds = requirements.root, requirements.bounds
    lists = {
        "allowed_approval_policies": ("allowedApprovalPolicies", bounds.approvals),
        "allowed_sandbox_modes": ("allowedSandboxModes", bounds.sandbox_modes),
        "allowed_approvals_reviewers": ("allowedApprovalsReviewers", bounds.reviewers),
    }
    shown: JsonObject = {name: list(allowed) if key in root else None for key, (name, allowed) in lists.items()}
    features = {name: value for name, value in root.table("features").values.items() if isinstance(value, bool)}
    shown |= {"featureRequirements": features or None, "modelProvider": root.text("model_provider")}
    profiles = requirements.access.profiles
    shown["allowedPermissionProfiles"] = profiles and dict.fromkeys(profiles, True)
    shown["defaultPermissions"] = root.text("default_permissions")
    return {"requirements": shown if root.values else None}


METHODS: dict[str, Method] = {
    "config/read": (ConfigRead, config_read),
    "config/value/write": (ValueWrite, value_write),
    "config/batchWrite": (BatchWrite, batch_write),
    "configRequirements/read": (Params, requirements_read),
}


def _refusal(code: str, message: str) -> RpcError:
    return RpcError(INVALID_REQUEST, valid_text(message), {"config_write_error_code": code})


def _overridden(config: Config, path: KeyPath) -> JsonObject | None:
    """Describes the layer that overrides a key just written, if one does.

    That is also so when a key was deleted that Codex's file, which is otherwise the weaker, still sets.
    """
    layers = _layers(config)
    own = next(layer for layer in layers if layer.origin == str(config.path))
    written, effective = value_at(own.values, path), value_at(merge(layer.values for layer in layers), path)
    as_if_strongest = merge([{"": effective}, {"": written}])[""]
    others = [layer for layer in layers if layer is not own and value_at(layer.values, path) is not None]
    if not others or as_if_strongest == effective:
        return None
    return {
        "message": valid_text(f"{'.'.join(path)} is decided by {others[-1].origin}."),
        "overridingLayer": _metadata(others[-1]),
        "effectiveValue": without_secrets(effective, path),
    }


def _described(config: Config, cwd: str, with_layers: bool) -> JsonObject:
    layers = [(layer.values, _metadata(layer)) for layer in _layers(config)]
    values = merge(values for values, _ in layers)
    origins = {path: metadata for written, metadata in layers for path, _ in leaves(written)}
    listed = [{**metadata, "config": without_secrets(written)} for written, metadata in reversed(layers)]
    return {
        "config": without_secrets(values | _in_effect(config, cwd)),
        "origins": {".".join(path): origins[path] for path, _ in leaves(values)},
        "layers": listed if with_layers else None,
    }


def _layers(config: Config) -> list[Layer]:
    """Lists the layers, weakest first. moorage's own file is there before it exists, as a write needs its version."""
    above = config.requirements.layers
    files = [layer for layer in config.layers if layer.origin != OVERRIDES and layer not in above]
    if not any(layer.origin == str(config.path) for layer in files):
        files.insert(sum(layer.profile is None for layer in files), Layer(str(config.path), {}))
    flags = merge(layer.values for layer in config.layers if layer.origin == OVERRIDES)
    return [*files, *([Layer(OVERRIDES, flags)] if flags else []), *above]


def _metadata(layer: Layer) -> JsonObject:
    file = valid_text(layer.origin.removesuffix(f" [profiles.{layer.profile}]"))
    source: JsonObject = {"type": "user", "file": file, "profile": layer.profile}
    if layer.is_administrators:
        is_managed = os.path.basename(file) != FILE_NAME
        source = {"type": "legacyManagedConfigTomlFromFile" if is_managed else "system", "file": file}
    return {
        "name": {"type": "sessionFlags"} if layer.origin == OVERRIDES else source,
        "version": version_of(layer.values),
    }


def _in_effect(config: Config, cwd: str) -> JsonObject:
    """Gives the values in effect: moorage has defaults of its own, and takes spellings that a client would refuse."""
    defaults = config.moved(config.defaults, cwd)
    writing = config.project(cwd).narrowed(config.sandbox("workspace-write"))
    return {
        "model": defaults.model or None,
        "model_provider": defaults.provider,
        "model_reasoning_effort": defaults.effort or None,
        "model_context_window": config.every_model.window,
        "model_auto_compact_token_limit": config.every_model.compact_limit or None,
        "approval_policy": defaults.approval,
        "approvals_reviewer": defaults.reviewer,
        "sandbox_mode": defaults.sandbox.mode,
        "sandbox_workspace_write": {
            "writable_roots": list(writing.writable_roots),
            "network_access": writing.network_access,
            "exclude_slash_tmp": writing.exclude_slash_tmp,
            "exclude_tmpdir_env_var": writing.exclude_tmpdir_env_var,
        },
    }
