"""A client's edits to moorage's config.toml: all of them or none, and none that would break it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from moorage.config.edit.key_paths import Edit, KeyPath, VersionConflictError, value_at
from moorage.config.edit.toml_text import canonical, rewritten, valid_toml
from moorage.config.layers import FILE_NAME, MAX_FILE_BYTES, merge, parse_toml, read_file
from moorage.config.load import Config
from moorage.config.shown import leaves, version_of, without_secrets
from moorage.domain.errors import ConfigError
from moorage.domain.secrets import HIDDEN
from moorage.domain.settings import ClientContext
from moorage.files.atomic import rewrite
from moorage.files.text import opened_for_editing

MOST_VALUES, DEEPEST = 1000, 16


def write_config(
    home: Path, client: ClientContext, edits_for: Callable[[dict[str, Any]], Sequence[Edit]], expected: str | None
) -> str:
    """Applies a client's edits to config.toml, and gives its new version.

    It blocks. `edits_for` gets the file's values, with other writers locked out.
    """
    path, version = home / FILE_NAME, ""

    def content() -> bytes:
        nonlocal version
        data = read_file(path) or b""
        wanted = before = parse_toml(path, data)
        if expected is not None and expected != version_of(before):
            raise VersionConflictError(f"{path} has changed since it was read. Read it again, then retry.")
        edits = edits_for(before)
        _check_values(edits, _masks(home, client, before))
        for edit in edits:
            wanted = _applied(wanted, edit, 0)
        if canonical(wanted) != canonical(before):
            data = _saved(path, data, before, wanted)
            known = set(_faults(home, client, before, before))
            if fault := next((each for each in _faults(home, client, wanted, before) if each not in known), None):
                raise ConfigError(f"Nothing was written, since the result could not be used. {fault}")
        version = version_of(parse_toml(path, data))
        return data

    rewrite(path, content)
    return version


def _masks(home: Path, client: ClientContext, own: dict[str, Any]) -> set[str]:
    """The texts that `config/read` gives in place of others."""
    layers = [own]
    with suppress(ConfigError):
        layers += [layer.values for layer in Config(home, client).layers]
    masks = {HIDDEN}
    for values in layers:
        real = dict(leaves(values))
        masks |= {
            shown
            for path, shown in leaves(without_secrets(values))
            if isinstance(shown, str) and shown != real.get(path)
        }
    return masks


def _check_values(edits: Sequence[Edit], masks: set[str]) -> None:
    found = [each for edit in edits for each in leaves(edit.value, edit.path)]
    if len(found) > MOST_VALUES or any(len(path) > DEEPEST for path, _ in found):
        raise ConfigError(f"One write can have {MOST_VALUES} values, up to {DEEPEST} keys deep. Write less at once.")
    for path, value in found:
        if isinstance(value, str) and value in masks:
            raise ConfigError(
                f"{'.'.join(path)} has the {HIDDEN} that is shown in place of a secret. "
                "Write the real value, or only the keys that change."
            )
        if isinstance(value, int) and not -(2**63) <= value < 2**63:
            raise ConfigError(f"{'.'.join(path)} is too large a number for TOML. Write it as text.")


def _applied(table: dict[str, Any], edit: Edit, depth: int) -> dict[str, Any]:
    key = edit.path[depth]
    old, new = table.get(key), edit.value
    if depth + 1 < len(edit.path):
        if not isinstance(old, dict) and edit.value is None:
            return table
        if not isinstance(old, dict | None):
            raise ConfigError(f"{'.'.join(edit.path[: depth + 1])} is not a table. Replace it as a whole.")
        return table | {key: _applied(old or {}, edit, depth + 1)}
    if edit.merges and isinstance(old, dict) and isinstance(new, dict):
        new = merge([old, new])
    if new is None:
        return {name: value for name, value in table.items() if name != key}
    return table | {key: _without_nulls(new, edit.path)}


def _without_nulls(value: Any, path: KeyPath) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(each, path) for key, each in value.items() if each is not None}
    if isinstance(value, list) and None in value:
        raise ConfigError(f"{'.'.join(path)} has a list with null in it, which TOML cannot hold. Leave it out.")
    return [_without_nulls(each, path) for each in value] if isinstance(value, list) else value


def _saved(path: Path, data: bytes, before: dict[str, Any], wanted: dict[str, Any]) -> bytes:
    text, save = opened_for_editing(data, path)
    with suppress(ValueError):
        edited = save(rewritten(valid_toml(text), before, wanted))
        if len(edited) > MAX_FILE_BYTES:
            raise ConfigError(f"{path} would be larger than the limit of {MAX_FILE_BYTES >> 20} MiB. Write less.")
        # Whatever its layout, a file that would come to mean anything else is left alone.
        with suppress(ConfigError):
            if _meaning(parse_toml(path, edited)) == _meaning(wanted):
                return edited
    raise ConfigError(f"{path} is laid out in a way that moorage cannot keep. Make this change there by hand.")


def _meaning(values: dict[str, Any]) -> dict[KeyPath, str]:
    """Gives a document's values in a form to compare.

    Empty tables do not count, since a table that has no header goes with its last key.
    """
    return {path: repr(value) for path, value in leaves(values)}


def _faults(home: Path, client: ClientContext, values: dict[str, Any], before: dict[str, Any]) -> Iterator[str]:
    """Yields the faults of a draft: for this client, for one whose options hide nothing, and under each profile."""
    # A server may name a variable that only other clients have.
    named = [each for path, each in leaves(values) if path[-1].endswith("_env_var") or "env_http_headers" in path]
    client = replace(client, env={each: "set" for each in named if isinstance(each, str)} | client.env)
    profiles = values.get("profiles")
    for profile in ("", None, *(profiles if isinstance(profiles, dict) else ())):
        try:
            config = Config(home, client if profile == "" else replace(client, overrides=(), profile=profile), values)
        except ConfigError as error:
            yield str(error)
            continue
        yield from (server.problem for server in config.servers.values() if server.problem)
        entries = values.get("model_providers", {})
        changed = [name for name in entries if value_at(before, ("model_providers", name)) != entries[name]]
        for provider in (config.defaults.provider, *changed):
            try:
                config.provider(provider)
            except ConfigError as error:
                yield str(error)
