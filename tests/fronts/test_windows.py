"""Finding a model's window, compacting before it is full, and offering the same models on every front."""

import asyncio
import json
import threading

import pytest
from acp_editor import Editor
from gateway_wire import Viewer
from harness import until
from model_wire import Canned, chunk

from moorage.config.models.entries import ModelEntry
from moorage.domain.provider import ProviderDefinition
from moorage.net.http import Http
from moorage.providers.catalog import catalog, notes
from moorage.providers.catalog.library import Listing
from moorage.providers.factory import make_endpoint
from moorage.testing import say

SHOWN = {"capabilities": ["completion", "tools"], "model_info": {"qwen3.context_length": 262_144}}
RUNNING = {"models": [{"name": "q:latest", "context_length": 4096}]}


@pytest.fixture
def server():
    with Canned() as server:
        server.pages = {}
        yield server


def answer(tokens):
    return [chunk("stop", content="fine"), {"choices": [], "usage": {"prompt_tokens": tokens, "completion_tokens": 1}}]


def use(world, server, model="q", top=""):
    provider = f'[model_providers.mine]\nbase_url = "{server.url}"\nwire_api = "chat"'
    (world.home / "config.toml").write_text(f'model = "{model}"\nmodel_provider = "mine"\n{top}\n{provider}')


def tell(app, thread, text="Hello."):
    turn = app.call("turn/start", threadId=thread, input=[{"type": "text", "text": text}])["turn"]["id"]
    assert app.end_of(turn)["status"] == "completed"


def found(home, server, name="q", meanwhile=lambda: None):
    """What a turn knows of a model after its first reply."""

    async def find():
        http, known = Http(), catalog.Catalog(home)
        try:
            await http.session()
            endpoint = make_endpoint(http, ProviderDefinition(id="mine", base_url=server.url), {}, home)
            await (lookup := known.look_up(endpoint, name, ModelEntry())).wait()
            meanwhile()
            await lookup.after_reply()
            return lookup.model
        finally:
            await known.close()
            await http.close()

    return asyncio.run(find())


@pytest.mark.parametrize(
    ("pages", "window"),
    [
        ({"/props": {"default_generation_settings": {"n_ctx": 4096}}}, 4096),
        ({"/api/ps": RUNNING, "/api/show": SHOWN}, 4096),
        ({"/api/ps": {"models": []}, "/api/show": SHOWN | {"parameters": 'stop "x"\nnum_ctx   8192'}}, 8192),
        ({"/api/v0/models": {"data": [{"id": "q", "max_context_length": 9999, "loaded_context_length": 4096}]}}, 4096),
        ({"/v1/models": {"data": [{"id": "other", "max_model_len": 999}, {"id": "q", "max_model_len": 4096}]}}, 4096),
        ({"/props": {"default_generation_settings": {"n_ctx": 0}}, "/api/ps": "<html>", "/v1/models": [1]}, 128_000),
    ],
)
def test_a_local_server_tells_its_window(tmp_path, server, monkeypatch, pages, window):
    monkeypatch.setattr(catalog, "SERVER_PATIENCE", 30)
    server.pages = pages
    assert found(tmp_path, server).window == window and not server.requests


def test_ollama_is_asked_again_once_it_has_loaded_the_model(tmp_path, server, monkeypatch):
    monkeypatch.setattr(catalog, "SERVER_PATIENCE", 30)
    server.pages = {"/api/ps": {"models": []}, "/api/show": SHOWN}
    model = found(tmp_path, server, meanwhile=lambda: server.pages.update({"/api/ps": RUNNING}))
    assert (model.window, model.effort_for("medium")) == (4096, None)


def test_the_librarys_answer_is_kept_until_its_version_changes(tmp_path, server):
    (path := tmp_path / notes.FILE_NAME).write_text("damaged")
    notes.keep_listing(tmp_path, key := "mine 127.0.0.1 gpt-4", Listing(777))
    assert found(tmp_path, server, "gpt-4").window == 777 and not server.asked
    path.write_text(json.dumps(json.loads(path.read_text()) | {"library": "0.0"}))
    assert notes.kept_listing(tmp_path, key) is None


def test_a_thread_is_compacted_before_the_price_step(world, server):
    use(world, server, "gpt-6.2-sol", 'model_reasoning_effort = "ultra"')
    server.answers = [answer(200_000), answer(250_000), answer(10)]
    thread = (app := world.app()).thread()
    for compactions in (0, 0, 1):
        tell(app, thread)
        assert len(app.items("contextCompaction")) == compactions
    assert app.all("thread/tokenUsage/updated")[1]["tokenUsage"]["modelContextWindow"] == 1_050_000
    assert server.requests[0]["reasoning_effort"] == "xhigh" and not app.all("warning")


def test_an_unknown_model_is_warned_of_once_and_never_in_an_answer(world, server):
    use(world, server)
    server.answers = [answer(10)]
    first = world.run("exec", "--json", "Hello.")
    assert "assumes 128,000 tokens" in first.stderr and "128,000" not in first.stdout and not first.returncode

    editor = Editor(world)
    session = editor.new()
    for name, thoughts in (("q", 0), ("r", 1), ("r", 1)):
        editor.call("session/set_config_option", sessionId=session, configId="model", value=name)
        assert editor.stop_reason(editor.begin_text(session, "Hello.")) == "end_turn"
        assert len(editor.updates("agent_thought_chunk")) == thoughts
    assert editor.said() == "fine" * 3
    until(lambda: notes.was_warned(world.home, "mine q"))


def test_a_server_that_cuts_prompts_gets_one_warning_and_one_that_hangs_holds_up_no_turn(world, server):
    use(world, server)
    server.pages["/props"] = hang = threading.Event()
    server.answers = [answer(2048)]
    thread = (app := world.app()).thread()
    for text in ("Hello.", "word " * 8000, "word " * 8000):
        tell(app, thread, text)
    hang.set()
    assert sum("seems to cut prompts" in each["message"] for each in app.all("warning")) == 1
    assert len(server.requests) == 3 and not app.items("contextCompaction")


def test_every_front_offers_the_same_models(world, server):
    use(world, server, top='models."gpt-5.1".provider = "openai"')
    server.pages["/v1/models"] = {"data": [{"id": "served"}, {"id": "text-embedder"}]}
    listed = world.app().call("model/list")["data"]
    efforts = {each["id"]: [one["reasoningEffort"] for one in each["supportedReasoningEfforts"]] for each in listed}
    assert list(efforts) == ["q", "served", "gpt-5.1"]
    assert efforts["gpt-5.1"] == ["default", "none", "low", "medium", "high"]

    viewer = Viewer(world)
    assert {each["name"]: each["efforts"] for each in viewer.call("model.list")["models"]} == efforts
    info = viewer.call("session.info", session_id=viewer.create(model="gpt-5.1", effort="low"))
    assert (info["provider"], info["effort"]) == ("openai", "low")

    editor = Editor(world)
    session = editor.new()
    editor.await_update("config_option_update", "served")
    reply = editor.call("session/set_config_option", sessionId=session, configId="model", value="gpt-5.1")
    options = {each["id"]: [one["value"] for one in each["options"]] for each in reply["configOptions"]}
    assert options["effort"] == efforts["gpt-5.1"] and "q" in options["model"]


def test_a_thread_follows_its_model_to_anthropic_with_a_bearer_token(world):
    (world.home / "config.toml").write_text('model_reasoning_effort = "none"\nmodel_context_window = 100_000')
    addresses = {"OPENAI_BASE_URL": world.model.url, "ANTHROPIC_BASE_URL": world.model.url}
    app = world.app(env=addresses | {"OPENAI_API_KEY": "k", "ANTHROPIC_AUTH_TOKEN": "the-token"})
    app.turn(thread := app.thread(), say("one"))
    assert world.model.requests[-1]["reasoning"]["effort"] == "low" and "no effort none" in str(app.all("warning"))
    moved = app.call("thread/resume", threadId=thread, model="claude-opus-5-6")
    assert (moved["modelProvider"], moved["reasoningEffort"]) == ("anthropic", None)
    app.turn(thread, say("two"))
    headers = world.model.headers[-1]
    assert world.model.paths[-1] == "/v1/messages"
    assert headers["authorization"] == "Bearer the-token" and "x-api-key" not in headers


def test_a_small_window_bounds_the_summarys_record_and_is_not_compacted_at_every_step(world, server):
    use(world, server)
    server.pages["/props"] = {"default_generation_settings": {"n_ctx": 4096}}
    call = {"index": 0, "id": "a", "function": {"name": "update_plan", "arguments": '{"plan": []}'}}
    calling = [chunk("tool_calls", tool_calls=[call]), answer(3900)[1]]
    server.answers = [answer(3900), answer(10), calling, calling, answer(3900)]
    thread = (app := world.app()).thread()
    tell(app, thread, "word " * 4000)
    tell(app, thread)
    assert len(app.items("contextCompaction")) == 1 and len(server.requests) == 5
    assert len(server.requests[1]["messages"][-1]["content"]) < 3 * 4096
