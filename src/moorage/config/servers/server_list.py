"""A list of servers that somebody other than the user wrote: a repository's or a plugin's."""

import os
from collections.abc import Container, Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

from msgspec import Struct
from msgspec.structs import replace

from moorage.config.jsonc import JsoncError, parse_jsonc
from moorage.config.keys import JSON_NAMES
from moorage.config.layers import Layer, merge
from moorage.config.servers.entries import ServerReader, unusable, valid_name
from moorage.config.servers.respelling import HTTP_TYPES, respelled
from moorage.config.servers.variables import UnsetError, expand, for_shell, variables_in, with_home
from moorage.config.table import Table
from moorage.domain.errors import ConfigError
from moorage.domain.secrets import secrets_in
from moorage.domain.settings import ServerDefinition
from moorage.files.guarded import MayRead, read_guarded
from moorage.files.text import decode_text

MAX_LIST_BYTES = 256 << 10
MOST_SERVERS = 100
_LONGEST_NAME = 100

_SECTIONS = ("mcpServers", "servers", "mcp_servers")
_PATHS = ("command", "args", "env", "cwd")
_EXPANDED = (*_PATHS, "url", "http_headers", "oauth")


class ServerList(Struct, frozen=True):
    """One file's entries, as they are written there."""

    path: Path
    directory: Path
    """What its relative paths start from."""
    written: dict[str, Any]
    """Its entries, by their names in the file."""

    @property
    def is_json(self) -> bool:
        return self.path.suffix != ".toml"

    def entries(self) -> dict[str, Any]:
        """Gives the entries with the keys of config.toml and valid names, but with no variable expanded."""
        entries: dict[str, Any] = {}
        for written_name in sorted(self.written, key=lambda name: (name != valid_name(name), name)):
            name = stem = valid_name(written_name)[:_LONGEST_NAME]
            count = 1
            while name in entries:
                name = f"{stem}-{(count := count + 1)}"
            entry = self.written[written_name]
            entries[name] = respelled(entry) if self.is_json and isinstance(entry, dict) else entry
        return entries

    def variables(self, entry: dict[str, Any]) -> set[str]:
        """Every variable that the entry asks for by name."""
        holders = [entry.get(key) for key in ("bearer_token_env_var", "env_http_headers", "env_vars")]
        if isinstance(oauth := entry.get("oauth"), dict):
            holders.append(oauth.get("client_secret_env_var"))
        expanded = [entry.get(key) for key in (*_EXPANDED, "http_headers_helper") if self.is_json]
        return {*_texts_in(holders), *(name for text in _texts_in(expanded) for name in variables_in(text))}

    def define(
        self, name: str, entry: Any, reader: ServerReader, known: Mapping[str, str], tuning: Layer | None = None
    ) -> ServerDefinition:
        """Builds the definition of one entry's server.

        `known` has variables beside the client's, and `tuning` the user's changes to the entry.
        """
        values = {**reader.env, **known}
        used = self.variables(entry) - {"PWD"} if isinstance(entry, dict) else set()  # PWD only looks like a password
        secrets = secrets_in({each: reader.env[each].strip() for each in sorted(used) if each in reader.env})
        is_off = tuning is not None and tuning.values.get("enabled") is False
        try:
            if self.is_json and isinstance(entry, dict) and entry.get("enabled") is not False and not is_off:
                entry = self._expanded(name, entry, values)
        except ConfigError as error:
            return unusable(name, str(self.path), error)
        layers = [Layer(str(self.path), {name: entry})]
        layers += [Layer(tuning.origin, {name: tuning.values})] if tuning else []
        server = reader.read(Table(merge(layer.values for layer in layers), layers), name)
        if server.headers_helper:
            server = replace(server, headers_helper=for_shell(server.headers_helper, self.directory, known))
        if server.cwd and not server.cwd.startswith("~") and not server.environment:
            server = replace(server, cwd=os.path.normpath(self.directory / server.cwd))
        in_addresses = [quote(each, errors="replace") for each in secrets if server.url]
        return replace(server, trusted_connectors=False, secrets=(*secrets, *in_addresses))

    def _expanded(self, name: str, entry: dict[str, Any], values: Mapping[str, str]) -> dict[str, Any]:
        where = f"{self.path}: {name}"
        if entry.get("type", "stdio") not in ("stdio", "local", *HTTP_TYPES):
            raise ConfigError(f"{where}.type must be one of: stdio, http, sse.")
        if "envFile" in entry:
            raise ConfigError(f'{where}.envFile is not read. Export its variables, and write "env": {{"A": "${{A}}"}}.')
        expanded, is_local = dict(entry), entry.get("environment_id", "local") == "local"
        for key in (key for key in _EXPANDED if key in entry):
            # A shell or mcp-remote expands what the entry's own `env` sets.
            left = entry["env"] if key == "args" and isinstance(entry.get("env"), dict) else ()
            try:
                expanded[key] = _expand_all(entry[key], values, left, is_local and key in _PATHS)
            except UnsetError as error:
                raise ConfigError(f"{where}.{JSON_NAMES.get(key, key)} {error}") from None
        return expanded


def read_small(path: Path, may_read: MayRead, whereabouts: str) -> bytes | None:
    """Reads a list's file, or gives None if there is none. `whereabouts` says where a link must not lead out of."""
    if not os.path.exists(path):
        return None
    if not may_read(os.path.realpath(path)):
        raise ConfigError(f"{path} is a link that leads out of {whereabouts}, so it is not read. Put a copy there.")
    if not os.path.isfile(path):
        raise ConfigError(f"{path} is not a regular file, so it is not read. Remove it.")
    try:
        data = read_guarded(path, MAX_LIST_BYTES + 1, may_read)
    except OSError as error:
        raise ConfigError(f"{path} cannot be read: {error.strerror}. Make it a readable file.") from None
    if len(data) > MAX_LIST_BYTES:
        raise ConfigError(f"{path} is larger than the limit of {MAX_LIST_BYTES >> 10} KiB. Shorten it.")
    return data


def parse_json(path: Path, data: bytes) -> Any:
    try:
        return parse_jsonc(decode_text(data, path))
    except JsoncError as error:
        raise ConfigError(f"{path} is not valid JSON: {error}") from None


def parse_object(path: Path, data: bytes) -> dict[str, Any]:
    if not isinstance(document := parse_json(path, data), dict | None):
        raise ConfigError(f"{path} must hold one JSON object. Put {{ }} around it.")
    return document or {}


def servers_of(path: Path, document: dict[str, Any]) -> dict[str, Any]:
    """The entries below one of the usual keys, or else at the top."""
    sections = [key for key in _SECTIONS if document.get(key) is not None and not _is_entry(document[key])]
    if sections:
        return {name: entry for key in reversed(sections) for name, entry in checked(path, key, document[key]).items()}
    bare = {name: entry for name, entry in document.items() if _is_entry(entry)}
    if not bare and (_is_entry(document) or any(isinstance(each, dict) and each for each in document.values())):
        raise ConfigError(f'{path} names no server. Write {{"mcpServers": {{"NAME": {{"command": "..."}}}}}}.')
    return checked(path, "the file", bare)


def checked(path: Path, key: str, entries: object) -> dict[str, Any]:
    """Gives the entries under `key` without comments. Raises ConfigError if they are malformed or too many."""
    if not isinstance(entries, dict):
        raise ConfigError(f"{path}: {key} must give each server's entry under its name.")
    if len(entries) > MOST_SERVERS:
        raise ConfigError(f"{path} lists more than the limit of {MOST_SERVERS} servers. Shorten it.")
    # Strict JSON has no comments, so people write them as members.
    return {name: entry for name, entry in entries.items() if not name.startswith(("//", "_comment", "$"))}


def _is_entry(value: object) -> bool:
    return isinstance(value, dict) and any(
        isinstance(value.get(key), str | list) for key in ("command", "url", "serverUrl", "httpUrl")
    )


def _expand_all(value: Any, values: Mapping[str, str], left: Container[str], may_be_path: bool) -> Any:
    if isinstance(value, dict):
        return {key: _expand_all(each, values, left, may_be_path) for key, each in value.items()}
    if isinstance(value, list):
        return [_expand_all(each, values, left, may_be_path) for each in value]
    return expand(with_home(value) if may_be_path else value, values, left) if isinstance(value, str) else value


def _texts_in(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _texts_in(each)
