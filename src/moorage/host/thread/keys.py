"""Whose key a thread's turns use: its own client's, until that is missing or has been refused."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from moorage.config.credentials import read_logins
from moorage.config.load import Config
from moorage.domain.errors import ConfigError
from moorage.domain.provider import ProviderDefinition
from moorage.domain.settings import ClientContext, ThreadSettings

_MOST_CLIENTS = 4
_MOST_REFUSALS = 16
_STORED = "the key that `moorage login` stored"


class Access(NamedTuple):
    """A provider as one client has it. The two go together, so that a key is sent only to its own address."""

    definition: ProviderDefinition
    env: Mapping[str, str]
    whose: str | None = None
    """Where the key is from, if not from the thread's own client."""


class ModelKeys:
    """Finds a corrected key for one loaded thread. Nothing else of its environment changes with the key."""

    def __init__(self, home: Path) -> None:
        self._home = home
        self._clients: list[ClientContext] = []
        self._refused: list[object] = []
        self._correction: Access | None = None
        self.is_failing = False
        """Whether the last attempt at a turn had no key, or one that was refused."""

    def offer(self, client: ClientContext) -> None:
        """Notes a client that has come to use the thread, and may have a better key."""
        if not client.is_absent:
            self._clients = [client, *(each for each in self._clients if each != client)][:_MOST_CLIENTS]

    @property
    def offered(self) -> list[ClientContext]:
        """The clients that `offer` has noted, the earliest first."""
        return self._clients[::-1]

    def knows(self, client: ClientContext, own: ClientContext) -> bool:
        """Tells whether a client with that environment has used the thread."""
        return any(each.env == client.env for each in (own, *self._clients))

    def correction(self, provider: str, config: Config, own: ClientContext) -> Access | None:
        """Gives an access with which a turn can go on after a refusal.

        A stored key is left for the next turn, so that a refusal of the key that the user gave is not hidden.
        """
        access = self.access(provider, config, own)
        key = self._key(access)
        return access if key and key not in self._refused and access.whose != _STORED else None

    def refuse(self, access: Access) -> None:
        key, self.is_failing = self._key(access), True
        self._refused = [*(each for each in self._refused if each != key), key][-_MOST_REFUSALS:]

    def with_model(self, settings: ThreadSettings, own: ClientContext) -> ThreadSettings:
        """Gives a model to a thread that began with no key, and so with no vendor, if a key has come since."""
        for config, _ in () if settings.model else self._configs(own):
            if (defaults := config.defaults).model:
                return replace(settings, model=defaults.model, provider=defaults.provider)
        return settings

    def access(self, provider: str, config: Config, own: ClientContext) -> Access:
        """Gives the first access with a key that has not been refused, or else the one refused longest ago."""
        usual = Access(config.provider(provider), own.env)
        if not (self._refused or self._clients):
            return usual
        refused: dict[int, Access] = {}
        for access in self._candidates(usual, own):
            if (key := self._key(access)) in self._refused:
                refused.setdefault(self._refused.index(key), access)
            elif key:
                self._correction = access if access.whose else None
                return access
        return refused[min(refused)] if refused else usual

    def _candidates(self, usual: Access, own: ClientContext) -> Iterator[Access]:
        yield usual
        if self._correction and self._correction.definition.id == usual.definition.id:
            yield self._correction  # or it would change with each client that looks in
        for config, client in self._configs(own):
            with suppress(ConfigError):
                whose = "the configuration has now" if client.env == own.env else "another of its clients has"
                yield Access(config.provider(usual.definition.id), client.env, f"the key that {whose}")
        hidden = (usual.definition.env_key, usual.definition.env_token)
        if usual.definition.env_key:
            env = {name: value for name, value in own.env.items() if name not in hidden}
            yield Access(usual.definition, env, _STORED)

    def _configs(self, own: ClientContext) -> Iterator[tuple[Config, ClientContext]]:
        for client in (*self._clients, own):
            with suppress(ConfigError):
                yield Config(self._home, client), client

    def _key(self, access: Access) -> object:
        """Gives all that a provider is shown of who asks, or None if a key is needed and there is none."""
        definition, env = access.definition, access.env
        key: object = env.get(definition.env_key or "", "").strip() or env.get(definition.env_token or "", "").strip()
        with suppress(ConfigError):
            key = key or read_logins(self._home).get(definition.id)
        if definition.env_key and not key:
            return None
        others = (definition.env_base_url or "", *definition.env_http_headers.values())
        return key, definition.base_url, definition.http_headers, definition.query_params, [*map(env.get, others)]
