"""SmolLM2 under llama.cpp, through each of its three APIs. This tests the wire, not the model's judgement."""

import json
import socket
import subprocess
import urllib.request
from contextlib import suppress
from pathlib import Path

import pytest
from harness import until
from model_wire import APIS, Asker, ran, user
from pictures import data_url

from moorage.domain.errors import ContextOverflowError
from moorage.domain.items import Image
from moorage.providers.base import ToolSpec
from moorage.wire.schema.input import input_schema

HERE = Path(__file__).parent
INSTALLED = HERE.parents[1] / ".interop"
SLOW = 300

pytestmark = [pytest.mark.parametrize("api", APIS), pytest.mark.timeout(SLOW + 60)]


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    log = tmp_path_factory.mktemp("llama") / "log"
    command = [INSTALLED / "conda/bin/llama-server", "-m", INSTALLED / "smollm2.gguf", "--offline"]
    command += ["--jinja", "--chat-template-file", HERE / "small_model.jinja"]
    command += f"--host 127.0.0.1 --port {port} -t 1 -tb 1 -np 1 -c 4096 --temp 0".split()
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def is_ready():
        assert server.poll() is None, log.read_text()
        with suppress(OSError), opener.open(f"http://127.0.0.1:{port}/health"):
            return True

    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as server:
        try:
            until(is_ready, SLOW)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()


def test_a_real_model_calls_a_real_tool_and_answers(world, program, llama, api):
    config = f"""
        model = "smollm2"
        model_provider = "llama.cpp"
        instructions = "You are a helpful assistant."
        builtin_tools = []
        [model_providers."llama.cpp"]
        base_url = "{llama}"
        wire_api = "{api}"
        max_output_tokens = 80
        [mcp_servers.memory]
        command = "{program("mcp-server-memory")}"
        enabled_tools = ["read_graph"]
        env.MEMORY_FILE_PATH = "{world.root / "memory.jsonl"}"
    """
    (world.home / "config.toml").write_text(config)
    entity = {"type": "entity", "name": "Zanzibar", "entityType": "boat", "observations": []}
    (world.root / "memory.jsonl").write_text(json.dumps(entity))
    process = world.start("exec", "What is the name of the boat? Use the tool.")
    out, err = (text.decode() for text in process.communicate(timeout=SLOW))
    assert process.returncode == 0 and "memory.read_graph" in err, out + err
    assert "Zanzibar" in out
    app = world.app()
    (thread,) = app.call("thread/list")["data"]
    calls = [item for item in app.history(thread["id"])[0]["items"] if item["type"] == "mcpToolCall"]
    assert [item["status"] for item in calls] == ["completed"]


def test_a_real_servers_overflow_is_recognised(llama, api):
    ask = Asker(llama, api)
    with pytest.raises(ContextOverflowError):
        ask(user("one two three " * 3000))
    assert ask.retries == []


def shaped(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


TREE = shaped(branches={"type": "array", "items": {"$ref": "#/$defs/Tree"}})
HARD = {
    "bare_array": shaped(a={"type": "array", "items": {"type": "array"}}),
    "root_choice": {"anyOf": [shaped(id={"type": "integer"}), shaped(url={"type": "string", "format": "uri"})]},
    "recursive": shaped(tree={"$ref": "#/$defs/Tree"}) | {"$defs": {"Tree": TREE}},
    "untyped": shaped(a={}, b={"description": "Anything."}, c={"type": ["string", "null"]}, d={"title": "D"}),
    "unanchored": shaped(a={"type": "string", "pattern": r"\S"}),
    "lookahead": shaped(a={"type": "string", "pattern": r"^(?!\.)[\w.+\-]*@\d+$"}),
    "lengths": shaped(a={"type": "string", "maxLength": 65536}, b={"type": "array", "maxItems": 100_000}),
    "safe_bounds": shaped(a={"type": "integer", "minimum": -(2**53) + 1, "maximum": 2**53 - 1}),
    "wide_bounds": shaped(a={"type": "integer", "minimum": 0, "maximum": 2**64 - 1}),
    "float_bounds": shaped(a={"type": "integer", "minimum": 0.5, "maximum": 1.7976931348623157e308}),
    "keys": shaped(**{"filter[name]": {"type": "string"}, "$top": {"type": "integer"}, 'a "b"': {"const": "\\"}}),
    "pair": shaped(a={"type": "array", "items": [{"type": "number"}, {"type": "string"}]}),
    "root_text": {"type": "string"},
}


def test_hard_schemas_cost_no_tool(llama, api):
    schemas = {name: input_schema({"inputSchema": written}) for name, written in HARD.items()}
    ask = Asker(llama, api, max_output_tokens=1)
    ask(tools=[ToolSpec(name, "", schema.parameters, schema) for name, schema in schemas.items()])
    assert ask.retries == []  # leaving a tool out is announced


def test_a_server_without_vision_refuses_images_in_only_one_turn(llama, api):
    image = Image(data_url(1, 600))
    ask, history = Asker(llama, api, max_output_tokens=1), [user("Look.", image), ran(images=(image,))]
    ask(*history)
    assert "without images" in ask.retries[-1]
    ask.heard.clear()
    ask(*history, user("Again.", image))
    assert ask.retries == []
