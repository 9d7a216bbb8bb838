"""Choosing a provider and storing its key, through the real command."""

import json
import os
import pty
import select
import subprocess
from pathlib import Path

import pytest
from harness import MOORAGE, PATIENCE, RefusedError, until
from model_wire import APIS, check_request

from moorage.config.providers import DEFAULT_MODELS
from moorage.testing import call, fake_server, say, script, together

FAKE_KEYRING = """
import json, os, pathlib, signal
from keyring.backend import KeyringBackend

class Fake(KeyringBackend):
    priority = 5
    path = pathlib.Path(os.environ["VAULT"])

    def get_password(self, service, name):
        if os.environ.get("LOCKED") == "dialog":
            signal.pause()
        if os.environ.get("LOCKED"):
            raise RuntimeError("it is locked")
        return json.loads(self.path.read_text()).get(name)

    def set_password(self, service, name, key):
        self.path.write_text(json.dumps({name: key}))

    def delete_password(self, service, name):
        self.path.write_text("{}")
"""


@pytest.fixture
def bare(world):
    """No configuration and no keyring, with both vendors' addresses on loopback."""
    (world.home / "config.toml").unlink()
    world.env |= {"OPENAI_BASE_URL": world.model.url, "ANTHROPIC_BASE_URL": world.model.url.removesuffix("/v1")}
    world.env["PYTHON_KEYRING_BACKEND"] = "keyring.backends.fail.Keyring"
    return world


@pytest.fixture
def vault(bare):
    (bare.root / "fake_keyring.py").write_text(FAKE_KEYRING)
    path = bare.root / "vault"
    bare.env |= {"PYTHON_KEYRING_BACKEND": "fake_keyring.Fake", "PYTHONPATH": str(bare.root), "VAULT": str(path)}
    return path


def login(world, *arguments, key="", env=None):
    options = {"env": world.env | (env or {}), "capture_output": True, "text": True, "timeout": PATIENCE}
    return subprocess.run([MOORAGE, "login", *arguments], input=key, **options)


def key_used(world, *arguments, **options):
    result = world.run("exec", *arguments, script(say("ok")), **options)
    assert result.stdout == "ok\n", result.stderr
    return world.model.headers[-1].get("x-api-key") or world.model.headers[-1]["authorization"].removeprefix("Bearer ")


@pytest.mark.parametrize(("vendor", "path"), [("openai", "/v1/responses"), ("anthropic", "/v1/messages")])
def test_a_key_is_all_the_configuration_that_is_needed(bare, vendor, path):
    assert key_used(bare, env={f"{vendor.upper()}_API_KEY": "the-key"}) == "the-key"
    assert (bare.model.paths, bare.model.requests[0]["model"]) == ([path], DEFAULT_MODELS[vendor])


@pytest.mark.parametrize("arguments", [(), ("-m", "claude-x")])
def test_with_no_key_the_error_says_that_subscriptions_are_not_used(bare, arguments):
    result = bare.run("exec", *arguments, "hello")
    assert result.returncode == 1 and "ChatGPT and Claude subscriptions are not used" in result.stderr
    assert "ANTHROPIC_API_KEY" in result.stderr and "moorage login" in result.stderr and not bare.model.requests


def test_a_thread_goes_from_api_to_api_with_its_history(world):
    tables = [
        f'profiles.all.model_providers.my-{api} = {{ base_url = "{world.model.url}", wire_api = "{api}" }}'
        for api in APIS
    ]
    world.configure("\n".join(tables), one=fake_server())
    app = world.app("-p", "all")
    thread = app.thread()
    for api in (*APIS, APIS[0]):
        app.unload(thread)
        app.call("thread/resume", threadId=thread, modelProvider=f"my-{api}", model=f"{api}-model")
        app.turn(thread, together(say("Looking."), call("mcp__one__read", think="Hm.")), say("a", "b", fail=["cut"]))
        check_request(api, world.model.requests[-1])
    assert json.dumps(world.model.requests[-1]).count('"mcp__one__read"') == 1 + 4
    kinds = ["userMessage", "reasoning", "agentMessage", "mcpToolCall", "agentMessage"]
    assert [[item["type"] for item in turn["items"]] for turn in app.history(thread)] == [kinds] * 4
    assert "".join(params["delta"] for params in app.all("item/agentMessage/delta")) == "Looking.ab" * 4


def test_with_no_keyring_a_key_goes_in_a_private_file_and_the_variable_beats_it(bare):
    stored = login(bare, key="sk-ant-stored\r\n")
    path = bare.home / "credentials.json"
    assert "'anthropic'" in stored.stdout and str(path) in stored.stdout and path.stat().st_mode & 0o777 == 0o600
    assert "sk-ant-stored" not in stored.stdout + stored.stderr
    assert key_used(bare) == "sk-ant-stored"
    assert key_used(bare, env={"ANTHROPIC_API_KEY": "exported"}) == "exported"
    assert login(bare, "openai", key="other").returncode == login(bare, "anthropic", "--remove").returncode == 0
    assert key_used(bare) == "other" and "sk-ant-stored" not in path.read_text()


def test_a_provider_with_no_variable_uses_a_stored_key(bare):
    bare.configure()
    assert login(bare, key="local-key").returncode == 0
    assert key_used(bare) == "local-key"


def test_a_key_in_the_keyring_is_in_no_file_of_ours(bare, vault):
    assert "in the keyring" in login(bare, "openai", key="vaulted").stdout
    assert key_used(bare) == key_used(bare, "--no-daemon") == "vaulted"
    assert not any(b"vaulted" in path.read_bytes() for path in bare.home.rglob("*") if path.is_file())
    locked = bare.run("exec", "hello", env={"LOCKED": "yes"})
    assert locked.returncode == 1 and "it is locked" in locked.stderr and "moorage login openai" in locked.stderr
    assert login(bare, "--remove").returncode == 0 and vault.read_text() == "{}"


def test_a_keyring_that_hangs_holds_up_only_its_own_turn(bare, vault):
    login(bare, "openai", key="vaulted")
    app = bare.app(env={"LOCKED": "dialog"})
    thread = app.thread()
    turn = app.begin_turn(thread, say("never"))
    until(lambda: bare.processes("keychain.helper"))
    assert key_used(bare) == "vaulted"
    app.call("turn/interrupt", threadId=thread, turnId=turn)
    assert app.end_of(turn)["status"] == "interrupted"
    until(lambda: not bare.processes("keychain.helper"))


def test_a_typed_key_is_not_shown(bare):
    ours, theirs = pty.openpty()
    with open(ours, "r+b", buffering=0) as terminal, open(theirs, "r+b", buffering=0) as other_end:
        stdio = dict.fromkeys(("stdin", "stdout", "stderr"), other_end)
        with subprocess.Popen([MOORAGE, "login", "openai"], env=bare.env, start_new_session=True, **stdio) as process:
            seen = b""
            for awaited, typed in ((b"(not shown): ", b"typed-key\n"), (b"is stored", b"")):
                while awaited not in seen:
                    assert select.select([terminal], [], [], PATIENCE)[0] or process.kill()
                    seen += os.read(ours, 4096)
                terminal.write(typed)
    assert b"typed-key" not in seen and key_used(bare) == "typed-key"


@pytest.mark.parametrize(
    ("arguments", "key", "words"),
    [
        (["sk-pasted-secret"], "", "looks like a key"),
        (["antropic"], "k", 'Did you mean "anthropic"'),
        ([], "\n", "No key"),
        ([], "export KEY=sk-pasted-secret", "one word"),
    ],
)
def test_login_refuses_a_mistake_without_repeating_the_key(bare, arguments, key, words):
    result = login(bare, *arguments, key=key)
    assert result.returncode == 1 and words in result.stderr and "pasted-secret" not in result.stderr
    assert not Path(bare.home, "credentials.json").exists()


def test_a_damaged_file_stops_only_those_who_need_it(bare):
    (bare.home / "credentials.json").write_text('{"openai": ')
    assert key_used(bare, env={"ANTHROPIC_API_KEY": "exported"}) == "exported"
    app = bare.app()
    with pytest.raises(RefusedError, match=r"credentials\.json cannot be read.*moorage login"):
        app.begin_turn(app.thread(), say("never"))
