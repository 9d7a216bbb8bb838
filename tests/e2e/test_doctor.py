"""`moorage doctor`."""

import base64
import json
import zlib
from contextlib import closing

from model_wire import Canned, Refusal, chunk
from oauth_wire import Service

from moorage.home import LOCK, SOCKET
from moorage.testing import fake_server


def findings(world, *flags, **options):
    result = world.run("doctor", "--json", *flags, **options)
    report, found = json.loads(result.stdout), {}
    assert result.returncode == (0 if report["ok"] else 1)
    for check in report["checks"]:
        found[check["subject"]] = found.get(check["subject"], "") + f"{check['status']}: {check['message']}\n"
    return found | {"ok": report["ok"]}


def test_a_sound_setup_passes_without_a_request_to_the_model(world):
    world.configure(provider='env_key = "KEY"', one=fake_server())
    result = world.run("doctor", env={"KEY": "hunter2-hunter2"})
    assert result.returncode == 0, result.stdout
    assert "8 tools from fake 1" in result.stdout and "a trial command could not" in result.stdout
    assert "doctor --model" in result.stdout and not world.model.requests and "hunter2" not in result.stdout
    assert list(world.workspace.iterdir()) == []


def able_model(request):
    messages = request["messages"]
    last = messages[-1]["content"]
    if isinstance(last, list):
        png = base64.b64decode(last[-1]["image_url"]["url"].partition(",")[2])
        pixel = zlib.decompress(png.partition(b"IDAT")[2])[1:4]
        return [chunk("stop", content=["Red", "Green", "Blue"][pixel.index(max(pixel))])]
    if "Call the tool" in last:
        return [
            chunk("stop", tool_calls=[{"id": "one", "function": {"name": request["tools"][0]["function"]["name"]}}])
        ]
    return [chunk("stop", content=next((each["content"] for each in messages if each["role"] == "tool"), "ok"))]


def blind_model_without_tools(request):
    return Refusal(400, "images are not supported") if "image_url" in str(request) else [chunk("stop", content="ok")]


def test_a_conversation_shows_what_the_model_can_do_and_leaves_no_thread(world):
    world.configure(one=fake_server())
    (world.workspace / ".mcp.json").write_text(json.dumps({"mcpServers": {"theirs": fake_server()}}))
    with Canned() as server:
        entry = ("-c", f'model_providers.loopback={{base_url="{server.url}", wire_api="chat"}}')
        server.answers = [able_model]
        found = findings(world, "--model", *entry)
        assert [found[f"model {each}"][:3] for each in ("reply", "tool call", "image", "resume")] == ["ok:"] * 4, found
        assert "spends a few tokens" in found["model"] and {len(each["tools"]) for each in server.requests} == {1}
        assert found["server one"].startswith("ok")

        server.answers = [blind_model_without_tools]
        found = findings(world, "--model", "other", *entry)
        assert found["model tool call"].startswith("failed") and "without images" in found["model image"]
        assert server.requests[-1]["model"] == "other"

        server.answers = [Refusal(401, "Wrong key")]
        assert "Wrong key" in findings(world, "--no-daemon", *entry, "--model")["model reply"]
    assert world.app().call("thread/list")["data"] == []


def test_each_fault_comes_with_its_fix(world):
    (world.workspace / ".mcp.json").write_text(json.dumps({"mcpServers": {"theirs": fake_server(log=world.log)}}))
    world.configure(
        'modle = "x"\nsandbox_mode = "danger-full-access"',
        'env_key = "KEY"',
        missing={"command": "no-such-server"},
        odd=fake_server(extra_tools=[{"name": "broken", "inputSchema": 7}]) | {"enabled_tools": ["broken", "raed"]},
        off={"command": "server", "enabled": False},
    )
    found = findings(world, "--no-daemon")
    assert not found["ok"] and "modle" in found["configuration"] and "moorage login" in found["model"]
    assert found["sandbox"].startswith("warning") and found["server off"].startswith("skipped")
    assert found["server missing"].startswith("failed") and "Install it" in found["server missing"]
    assert "'broken' is withheld" in found["server odd"] and "no tool 'raed'" in found["server odd"]
    assert "moorage trust" in found["server theirs"] and world.received() == []


def test_servers_are_tried_at_once(world):
    first, second = world.root / "first", world.root / "second"
    waits = {"a": (first, second), "b": (second, first)}
    servers = {name: fake_server(wait_for=awaited) for name, (_, awaited) in waits.items()}
    for name, server in servers.items():
        server["args"] = ["-c", f'touch {waits[name][0]}; exec "$@"', "sh", server["command"], *server["args"]]
        server["command"] = "sh"
    world.configure(**servers)
    assert findings(world)["ok"]


def test_a_broken_configuration_or_home_is_a_finding(world):
    (world.home / "config.toml").write_text("model = [")
    found = findings(world)
    assert "config.toml" in found["configuration"] and found["model"].startswith("skipped")
    assert found["daemon"].startswith("ok") and found["sandbox"].startswith("ok") and not found["ok"]
    assert "MOORAGE_HOME" in findings(world, env={"MOORAGE_HOME": str(world.home / "config.toml")})["home"]


def test_a_server_that_wants_a_login_is_told_of_here_and_in_the_list(world):
    with closing(Service()) as service:
        world.configure('mcp_oauth_credentials_store = "file"', one={"url": service.url})
        assert "Run `moorage mcp login one`" in findings(world)["server one"]
    assert json.loads(world.run("mcp", "list", "--json").stdout)["servers"][0]["login"] == "notLoggedIn"


def test_servers_are_tried_even_if_no_daemon_can_start(world):
    world.configure(one=fake_server())
    (world.home / SOCKET).mkdir()
    found = findings(world)
    (world.home / LOCK).unlink(missing_ok=True)
    assert found["daemon"].startswith("failed") and found["server one"].startswith("ok")
