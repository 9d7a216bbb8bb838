"""Which provider, model and effort go together, and which models a client is offered."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from moorage.config.credentials import read_logins
from moorage.config.layers import OVERRIDES, Layer, merge
from moorage.config.models.entries import ModelEntry
from moorage.config.providers import BUILT_IN, DEFAULT_MODELS, DEFAULT_PROVIDER, read_provider
from moorage.config.table import Table
from moorage.domain.errors import ConfigError
from moorage.domain.models import by_name

_MAKERS = {"gpt": "openai", "claude": "anthropic"}
_CURRENT = {
    "openai": ("gpt-6.2-sol", "gpt-6.3-astra", "gpt-6.1-terra", "gpt-6-luna"),
    "anthropic": ("claude-opus-5-6", "claude-opus-5-5", "claude-sonnet-5-6", "claude-fable-5-2", "claude-haiku-5-5"),
    "openrouter": ("~anthropic/claude-opus-latest", "~openai/gpt-latest", "~google/gemini-pro-latest"),
}


class Choice(NamedTuple):
    """A provider with one of its models. The model is empty if there is none."""

    provider: str
    model: str
    effort: str | None = None


class ModelChooser:
    """Answers, for one client's configuration, which provider has a model and which model a provider has."""

    def __init__(
        self,
        root: Table,
        layers: Sequence[Layer],
        entries: Mapping[str, ModelEntry],
        env: Mapping[str, str],
        home: Path,
    ) -> None:
        self._root, self._layers, self._entries, self._env, self._home = root, layers, entries, env, home
        self.reason = ""
        """A sentence for an error about the default, where the files chose it in a way that may surprise."""
        self.default = Choice("", "")
        """What a new thread gets."""
        self.default = self._default()

    def chosen(self, name: str, current: str) -> Choice:
        """Finds the provider of a model that is asked for by name alone, on a thread whose provider is `current`.

        A provider with an address of the user's may be a gateway for any model, so a name's looks do not leave it.
        """
        if (entry := self._entries.get(name)) and entry.provider:
            return Choice(entry.provider, name)
        named = [each.provider for each in (self.default, *self._in_profiles) if name and each.model == name]
        if named and current not in named:
            return Choice(named[0], name)
        if named or current not in BUILT_IN:
            return Choice(current, name)
        prefix, _, rest = name.partition("/")
        if rest and current in DEFAULT_MODELS and prefix != current and self._may_leave(current, prefix):
            return Choice(prefix, rest)
        if rest and prefix == current and current in DEFAULT_MODELS and not self._is_gateway(current):
            return Choice(current, rest)
        maker = _maker(name)
        return Choice(maker if maker and self._may_leave(current, maker) else current, name)

    def usual(self, provider: str) -> Choice:
        """Gives the model and effort for a thread that moves to a provider without naming them."""
        if provider == self.default.provider:
            return self.default
        first = Choice(provider, DEFAULT_MODELS.get(provider, ""))
        return next((each for each in self._named if each.provider == provider), first)

    def of_provider(self, provider: str, served: Iterable[str] = ()) -> list[Choice]:
        """Lists a provider's models: those that the configuration names, those that it serves, and its current ones."""
        found = [each for each in (self.default, *self._named) if each.provider == provider and each.model]
        loose = (*(_text(table, "model") for table in self._profiles()), *self._entries)
        unplaced = [name for name in loose if name and self.chosen(name, self.default.provider).provider == provider]
        is_makers = not self._is_gateway(provider) or all(by_name(each.model).family in _MAKERS for each in found)
        current = _CURRENT.get(provider, ()) if is_makers else ()
        return _once([*found, *(Choice(provider, name) for name in (*unplaced, *served, *current))])

    def offered(self, provider: str, served: Iterable[str] = ()) -> list[Choice]:
        """Lists a provider's models, and then those of others that their name alone would lead to."""
        others = dict.fromkeys((*(each.provider for each in self._named), *self._keyed))
        found = (each for other in others if other != provider for each in self.of_provider(other))
        reached = (each for each in found if self.chosen(each.model, provider).provider == each.provider)
        return _once([*self.of_provider(provider, served), *reached])

    def _profiles(self) -> list[dict[str, Any]]:
        profiles = self._root.values.get("profiles")
        return [each for each in profiles.values() if isinstance(each, dict)] if isinstance(profiles, dict) else []

    def _default(self) -> Choice:
        """Goes up through the layers. One that changes the provider leaves the model and effort below it behind."""
        root = self._root
        for key in ("model", "model_reasoning_effort"):
            root.text(key)  # raises for a value that is not text
        if (written := root.text("model_provider")) is not None and not written.strip():
            # Taking the default would send the user's work to a provider that they did not choose.
            raise root.error("model_provider", "is empty. Name an entry of [model_providers], or remove the line.")
        provider, model, effort = "", "", None
        origin_of_model = left_behind = ""
        for origin, values in self._levels():
            written, named = _text(values, "model_provider"), _text(values, "model")
            if written or named:
                after = Choice(written, named) if written else self._placed(named, provider)
                if (model or effort) and self._is_change(provider, model, after):
                    left_behind, model, effort = model, "", None
                if written or provider:
                    provider, named = after.provider, after.model
                if named:
                    model, origin_of_model = named, origin
            effort = _text(values, "model_reasoning_effort") or effort
        if left_behind and not model:
            model = next((each.model for each in self._named if each.provider == provider), "")
        if left_behind and not model:
            self.reason = f" The model {left_behind} in {origin_of_model} is for another provider."
        elif model and not provider:
            self.reason = f" This provider was chosen for the model {model}, which is set in {origin_of_model}."
        if not provider:
            provider, model, _ = self._placed(model, "")
        return Choice(provider, model or (DEFAULT_MODELS[provider] if provider in self._keyed else ""), effort)

    def _levels(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """Yields the layers, with all overrides as one, since their order on a command line means nothing here."""
        for origin, layers in groupby(self._layers, lambda layer: layer.origin):
            yield origin, merge(layer.values for layer in layers)

    def _is_change(self, provider: str, model: str, after: Choice) -> bool:
        if not provider and model and not after.model and not _maker(model) and after.provider not in DEFAULT_MODELS:
            return self._has_address(DEFAULT_PROVIDER)  # such a name only waited for its provider to be given
        return (provider or self._placed(model, "").provider) != after.provider

    def _placed(self, name: str, written: str) -> Choice:
        """Finds the provider of a model in the files, where a weaker layer may have written one."""
        if written:
            return self.chosen(name, written)
        if self._has_address(DEFAULT_PROVIDER):
            return self.chosen(name, DEFAULT_PROVIDER)
        if not name:
            return Choice(next(iter(self._keyed), DEFAULT_PROVIDER), "")
        gateway = next((vendor for vendor in self._keyed if self._is_gateway(vendor)), DEFAULT_PROVIDER)
        return self.chosen(name, DEFAULT_PROVIDER if DEFAULT_PROVIDER in self._keyed else gateway)

    def _may_leave(self, current: str, other: str) -> bool:
        if current not in DEFAULT_MODELS or self._has_address(current):
            return other in self._keyed and (self._has_address(other) or not self._has_address(current))
        if self._is_gateway(current) and current in self._keyed:
            return other in self._keyed
        return other in BUILT_IN or other in self._root.table("model_providers")

    def _has_address(self, provider: str) -> bool:
        """Tells whether the configuration gives one of the two vendors an address."""
        entry = self._root.table("model_providers").values.get(provider)
        is_aliased = provider == DEFAULT_PROVIDER and bool(self._root.values.get("openai_base_url"))
        return provider in DEFAULT_MODELS and (is_aliased or (isinstance(entry, dict) and "base_url" in entry))

    def _is_gateway(self, provider: str) -> bool:
        variable = BUILT_IN[provider].env_base_url if provider in BUILT_IN else None
        return self._has_address(provider) or bool(self._env.get(variable or "", "").strip())

    @cached_property
    def _named(self) -> list[Choice]:
        """Every model that the files name together with a provider, from the strongest layer down."""
        in_layers, provider = [], ""
        for _, values in self._levels():
            provider = _text(values, "model_provider") or provider
            in_layers.append(_pair(values, provider))
        placed = (Choice(entry.provider, name) for name, entry in self._entries.items() if entry.provider)
        return [*filter(None, reversed(in_layers)), *self._in_profiles, *placed]

    @cached_property
    def _in_profiles(self) -> list[Choice]:
        """The models of profiles. Unlike a weaker layer's, they have not been overruled, so they lead to a provider."""
        files = [layer.values for layer in self._layers if not layer.profile and layer.origin != OVERRIDES]
        provider = next(filter(None, (_text(values, "model_provider") for values in reversed(files))), "")
        return [pair for table in self._profiles() if (pair := _pair(table, provider))]

    @cached_property
    def _keyed(self) -> list[str]:
        """The vendors that have a key: first those with one in the environment or the files, then stored ones."""
        at_hand, stored = [], []
        for vendor in DEFAULT_MODELS:
            with suppress(ConfigError):  # reported when a thread uses this provider
                definition = read_provider(self._root, vendor)
                variables = (definition.env_key, definition.env_token)
                if definition.has_key_header or any(self._env.get(each or "", "").strip() for each in variables):
                    at_hand.append(vendor)
                elif vendor in read_logins(self._home):
                    stored.append(vendor)
        return at_hand + stored


def _pair(table: Mapping[str, Any], inherited: str) -> Choice | None:
    """Gives the model of a layer or a profile with its provider, if both are certain."""
    name = _text(table, "model")
    may_leave = inherited in BUILT_IN and _maker(name) not in (None, inherited)
    provider = _text(table, "model_provider") or ("" if may_leave else inherited)
    return Choice(provider, name, _text(table, "model_reasoning_effort") or None) if provider and name else None


def _maker(name: str) -> str | None:
    """Gives the vendor that has a model of just this name. With a prefix or a tag, the name is another host's."""
    return None if "/" in name or (":" in name and not name.startswith("ft:")) else _MAKERS.get(by_name(name).family)


def _text(values: Mapping[str, Any], key: str) -> str:
    return value.strip() if isinstance(value := values.get(key), str) else ""


def _once(choices: Iterable[Choice]) -> list[Choice]:
    first: dict[str, Choice] = {}
    for each in choices:
        first.setdefault(each.model, each)
    return list(first.values())
