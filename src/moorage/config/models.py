"""The models that a client is offered."""

from collections.abc import Iterator

from moorage.config.load import Config


def named_models(config: Config, provider: str) -> Iterator[tuple[str, str | None]]:
    """Yields a provider's models with their efforts: the default, then those that a weaker layer or profile names."""
    if config.defaults.model and provider == config.defaults.provider:
        yield config.defaults.model, config.defaults.effort
    for layer in reversed(config.layers):
        profiles = layer.values.get("profiles")
        layers_provider = layer.values.get("model_provider", config.defaults.provider)
        for table in (layer.values, *(profiles.values() if isinstance(profiles, dict) else ())):
            if isinstance(table, dict) and table.get("model_provider", layers_provider) == provider:
                model, effort = table.get("model"), table.get("model_reasoning_effort")
                if isinstance(model, str) and model.strip():
                    yield model.strip(), effort if isinstance(effort, str) else None
