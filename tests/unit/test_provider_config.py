"""Which provider a thread gets, and how an entry combines with a built-in one. No request is made."""

import tomllib
from typing import get_args

import pytest

from moorage.config.credentials import Login, set_login
from moorage.config.layers import Layer
from moorage.config.models.choice import ModelChooser
from moorage.config.providers import BUILT_IN, DEFAULT_MODELS, read_provider, secret_variables
from moorage.config.table import Table
from moorage.domain.errors import ConfigError

GPT, CLAUDE = ("openai", DEFAULT_MODELS["openai"]), ("anthropic", DEFAULT_MODELS["anthropic"])
OPENAI, ANTHROPIC = {"OPENAI_API_KEY": "k"}, {"ANTHROPIC_API_KEY": "k"}


def root(text):
    values = tomllib.loads(text)
    return Table(values, [Layer("config.toml", values)])


@pytest.mark.parametrize(
    ("text", "env", "stored", "expected"),
    [
        ("", {"OPENAI_API_KEY": " "}, None, ("openai", "")),
        ("", OPENAI | ANTHROPIC, None, GPT),
        ("", ANTHROPIC, None, CLAUDE),
        ("", {}, "anthropic", CLAUDE),
        ("", ANTHROPIC, "openai", CLAUDE),
        ("model_provider = 'anthropic'", OPENAI | ANTHROPIC, None, CLAUDE),
        ("model_provider = 'ollama'", OPENAI, None, ("ollama", "")),
        ("model = 'claude-x'", OPENAI | ANTHROPIC, None, ("anthropic", "claude-x")),
        ("model = 'gpt-x'", ANTHROPIC, None, ("openai", "gpt-x")),
        ("model = 'x'", ANTHROPIC | {"ANTHROPIC_BASE_URL": "http://127.0.0.1:9"}, None, ("anthropic", "x")),
        ("openai_base_url = 'http://127.0.0.1:9'", ANTHROPIC, None, ("openai", "")),
        ("model_providers.anthropic.env_key = 'MINE'", {"MINE": "k"}, None, CLAUDE),
        ("model_providers.openai.wire_api = 'smoke'", ANTHROPIC, None, CLAUDE),
    ],
)
def test_a_key_picks_the_provider_where_the_configuration_does_not(tmp_path, text, env, stored, expected):
    if stored:
        set_login(tmp_path, stored, Login("k"))
    layers = [Layer("config.toml", tomllib.loads(text))]
    assert ModelChooser(root(text), layers, {}, env, tmp_path).default[:2] == expected


def test_the_default_models_are_in_the_vendors_lists():
    from anthropic.types import Model
    from openai.types import ChatModel

    assert GPT[1] in get_args(ChatModel) and CLAUDE[1] in get_args(get_args(Model)[0])


def test_an_entry_overrides_a_built_in_one_key_by_key():
    found = read_provider(root("model_providers.anthropic.base_url = 'http://127.0.0.1:9/'"), "anthropic")
    assert (found.base_url, found.env_base_url) == ("http://127.0.0.1:9", None)
    assert (found.wire_api, found.env_key) == ("anthropic", "ANTHROPIC_API_KEY")
    for name in ("llama.cpp", '"llama.cpp"'):
        found = read_provider(root(f"[model_providers.{name}]\nwire_api = 'responses'"), "llama.cpp")
        assert (found.wire_api, found.base_url) == ("responses", BUILT_IN["llama.cpp"].base_url)


@pytest.mark.parametrize("line", ["env_key = ''", "experimental_bearer_token = 't'", "http_headers.api-key = 't'"])
def test_an_entry_can_do_without_the_built_in_variable(line):
    assert read_provider(root(f"[model_providers.openai]\n{line}"), "openai").env_key is None


@pytest.mark.parametrize(
    ("line", "fix"), [("wire_api = 'antropic'", '"anthropic"'), ("max_output_tokens = 0", "above")]
)
def test_a_wrong_value_is_named_with_its_fix(line, fix):
    with pytest.raises(ConfigError, match=f"model_providers.ollama.{line.split()[0]} .*{fix}"):
        read_provider(root(f"[model_providers.ollama]\n{line}"), "ollama")


def test_secret_variables_come_from_every_entry_however_broken():
    built_in = {"OPENAI_API_KEY", "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "OPENROUTER_API_KEY"}
    text = """
        profiles = { odd = 1, work.model_providers.c.env_key = "D" }
        [model_providers]
        openai.env_key = "A"
        llama.cpp.env_key = "B"
        b = { env_key = [1], env_http_headers = { X = "C", Y = 2 } }
        c = { env_http_headers = 3 }
        d = 4
    """
    assert secret_variables(root(text)) == built_in | set("ABCD")
    assert secret_variables(root("model_providers = 1\nprofiles = 2")) == built_in
