"""Turns, seen through the app-server."""

import pytest
from harness import TRUSTED, RefusedError, outputs, texts, tool_names, until

from moorage.testing import call, fake_server, say


def test_the_transcript_of_a_turn_and_its_replay(world):
    world.configure(one=fake_server())
    app = world.app()
    thread = app.thread()
    app.tool(thread)
    app.take("mcpServer/startupStatus/updated", status="ready")
    start = len(app.seen)
    app.turn(thread, call("mcp__one__read", {"word": "naïve"}), say("日本", "語"))
    assert [(m.get("method", "reply"), m.get("params", {}).get("item", {}).get("type")) for m in app.seen[start:]] == [
        ("reply", None),
        ("thread/status/changed", None),
        ("turn/started", None),
        ("item/started", "userMessage"),
        ("item/completed", "userMessage"),
        ("thread/tokenUsage/updated", None),
        ("item/started", "mcpToolCall"),
        ("item/completed", "mcpToolCall"),
        ("item/started", "agentMessage"),
        ("item/agentMessage/delta", None),
        ("item/agentMessage/delta", None),
        ("item/completed", "agentMessage"),
        ("thread/tokenUsage/updated", None),
        ("thread/status/changed", None),
        ("turn/completed", None),
    ]
    assert not any("jsonrpc" in message for message in app.seen)
    assert app.all("thread/tokenUsage/updated")[-1]["tokenUsage"]["total"]["totalTokens"] == 4
    app.unload(thread)
    assert app.history(thread)[0]["items"] == [params["item"] for params in app.all("item/completed")]


def test_what_the_model_is_told(world):
    inner = world.workspace / "inner"
    inner.mkdir()
    (world.workspace / ".git").mkdir()
    (world.workspace / ".git" / "HEAD").touch()
    (world.root / "AGENTS.md").write_text("Outside the repository.")
    (world.home / "AGENTS.md").write_text("Mine.")
    (world.workspace / "AGENTS.md").write_text("Tabs, café.\r\n", "utf-16")
    (world.workspace / "CLAUDE.md").write_text("Shadowed.")
    (inner / "CLAUDE.md").write_text("Innermost.")
    app = world.app()
    app.turn(app.thread(cwd="inner", baseInstructions="Be brief.", developerInstructions="Use French."), say("oui"))
    (request,) = world.model.requests
    permissions, developer, network = texts(request, "developer")
    assert "localhost" in network
    assert (request["instructions"], developer) == ("Be brief.", "Use French.")
    assert "sandbox policy is workspace-write" in permissions and "approval policy is on-request" in permissions
    paragraphs = texts(request, "user")[0].split("\n\n")
    assert paragraphs[1:6:2] == ["Mine.", "Tabs, café.", "Innermost."] and f"The workspace is {inner}" in paragraphs


def test_failures_are_retried_without_doubling_text_or_calls(world):
    world.configure(provider="request_max_retries = 2\nstream_max_retries = 1", one=fake_server())
    app = world.app()
    app.turn(app.thread(), call("mcp__one__write", fail=["cut"]), say("one ", "two", fail=[500, "cut", 429]))
    assert "".join(params["delta"] for params in app.all("item/agentMessage/delta")) == "one two"
    assert [item["text"] for item in app.items("agentMessage")] == ["one two"]
    assert [item["result"]["structuredContent"]["counter"] for item in app.items("mcpToolCall")] == [1]
    assert [params["willRetry"] for params in app.all("error")] == [True] * 4


@pytest.mark.parametrize(
    ("fail", "attempts", "message"),
    [([400], 1, "400: scripted failure 400"), ([503] * 9, 3, "503"), (["cut"] * 9, 2, "closed the stream")],
)
def test_a_failure_that_stays_fails_the_turn_and_not_the_thread(world, fail, attempts, message):
    world.configure(provider="request_max_retries = 2\nstream_max_retries = 1")
    app = world.app()
    thread = app.thread()
    ended = app.end_of(app.begin_turn(thread, say("no", fail=fail)))
    assert ended["status"] == "failed" and message in ended["error"]["message"]
    assert len(world.model.requests) == attempts
    app.take("thread/status/changed", status={"type": "systemError"})
    app.turn(thread, say("yes"))


def test_a_silent_stream_is_given_up(world):
    world.configure(provider="stream_idle_timeout_ms = 100\nstream_max_retries = 0\nrequest_max_retries = 0")
    app = world.app()
    assert "0.1 s" in app.end_of(app.begin_turn(app.thread(), say(hold="forever")))["error"]["message"]


def test_each_client_sends_its_own_key(world):
    world.configure(provider='env_key = "MODEL_KEY"')
    for key in ("key-one", "key-two"):
        app = world.app(env={"MODEL_KEY": key + "\n"})
        app.turn(app.thread(), say("hello"))
        assert world.model.headers[-1]["authorization"] == f"Bearer {key}"
    app = world.app()
    with pytest.raises(RefusedError, match="MODEL_KEY is not set"):
        app.begin_turn(app.thread(), say("hello"))


def test_unknown_tools_and_broken_arguments_go_back_to_the_model(world):
    world.configure(one=fake_server(log=world.log, extra_tools=[{"name": "a.b"}, {"name": "a_b"}]))
    app = world.app()
    thread = app.thread(**TRUSTED)
    app.turn(
        thread, call("nothing"), call("mcp__one__read", "{oops"), call("mcp__one__read", "[]"), call("exec_command")
    )
    assert [output.startswith("The call was not run") for output in outputs(world.model.requests[-1])] == [True] * 4
    app.turn(thread, *(call(name) for name in tool_names(world.model.requests[-1]) if name.endswith("a_b")))
    assert sorted(message["params"]["name"] for message in world.received("tools/call")) == ["a.b", "a_b"]


def test_an_interrupt_keeps_what_was_shown_and_the_next_turn_starts_afresh(world):
    app = world.app()
    thread = app.thread()
    turn = app.begin_turn(thread, say("so far", hold="forever"))
    app.take("item/agentMessage/delta")
    with pytest.raises(RefusedError, match="expected active turn id other"):
        app.call("turn/interrupt", threadId=thread, turnId="other")
    app.begin("turn/interrupt", threadId=thread, turnId=turn)
    assert app.turn(thread, say("anew"))["id"] != turn
    assert app.end_of(turn)["status"] == "interrupted"
    assert texts(world.model.requests[-1], "assistant") == ["so far"]
    with pytest.raises(RefusedError, match="no active turn"):
        app.call("turn/interrupt", threadId=thread, turnId=turn)


def test_input_during_a_turn_joins_it(world):
    app = world.app()
    thread = app.thread()
    turn = app.begin_turn(thread, say("first", hold="gate"))
    app.take("item/agentMessage/delta")
    assert app.begin_turn(thread, say("second")) == turn
    world.model.release("gate")
    app.end_of(turn)
    assert [item.get("text") for item in app.history(thread)[0]["items"]] == [None, "first", None, "second"]


@pytest.mark.parametrize(("flags", "outcome"), [((), "completed"), (("-c", "on_disconnect=interrupt"), "interrupted")])
def test_a_turn_outlives_its_client_unless_told_otherwise(world, flags, outcome):
    leaver, watcher = world.app(*flags), world.app()
    thread = leaver.thread()
    turn = leaver.begin_turn(thread, say("begun", hold="gate"))
    leaver.take("item/agentMessage/delta")
    assert watcher.call("thread/resume", threadId=thread)["thread"]["turns"][0]["status"] == "inProgress"
    assert watcher.take("item/agentMessage/delta")["params"]["delta"] == "begun"
    leaver.process.kill()
    leaver.process.wait()
    watcher.call("thread/list")
    if outcome == "completed":
        world.model.release("gate")
    assert watcher.end_of(turn)["status"] == outcome


def test_a_turn_can_change_the_threads_settings(world):
    world.configure(one=fake_server())
    app = world.app()
    thread = app.thread()
    changes = {"cwd": str(world.root), "model": "other", "sandboxPolicy": {"type": "dangerFullAccess"}}
    app.turn(thread, call("mcp__one__read"), **changes)
    assert app.items("mcpToolCall")[0]["result"]["structuredContent"]["cwd"] == str(world.root)
    app.unload(thread)
    app.call("thread/resume", threadId=thread)
    app.turn(thread, say("still"))
    assert (
        world.model.requests[-1]["model"] == "other"
        and "danger-full-access" in texts(world.model.requests[-1], "developer")[0]
    )


def test_a_command_runs_in_its_clients_environment_and_its_output_is_bounded(world):
    world.app(env={"COLOUR": "red"})
    app = world.app(env={"COLOUR": "green"})
    flood = r"echo $COLOUR; seq 500000; printf '\377'; pwd >&2; exit 4"
    app.turn(app.thread(**TRUSTED), call("shell_command", {"command": flood}))
    (output,) = outputs(world.model.requests[-1])
    assert "code 4" in output and "green\n1\n" in output and output.endswith(f"\ufffd{world.workspace}\n")
    assert "moorage cut" in output and len(output) < 70_000
    assert (app.items("commandExecution")[0]["status"], app.items("commandExecution")[0]["exitCode"]) == ("failed", 4)


def test_a_command_ends_at_its_timeout_and_its_background_job_with_the_thread(world):
    world.configure("background_unload_delay_secs = 0")
    app = world.app()
    thread = app.thread(**TRUSTED)
    steps = [
        {"command": "sleep 113 &"},
        {"command": "sleep 114", "timeout_ms": 50},
        {"command": ":", "workdir": "none"},
    ]
    app.turn(thread, *(call("shell_command", step) for step in steps))
    background, late, lost = outputs(world.model.requests[-1])
    assert "code 0" in background and "timed out" in late and "could not start" in lost
    until(lambda: not world.processes("sleep 114"))
    assert world.processes("sleep 113")
    app.unload(thread)
    until(lambda: not world.processes("sleep 113"))


def test_model_requests_go_through_the_clients_proxy(world):
    app = world.app(env={"HTTP_PROXY": world.model.url.removesuffix("/v1"), "NO_PROXY": "other.invalid,10.0.0.0/8"})
    app.turn(app.thread(config={"model_providers.loopback.base_url": "http://model.invalid/v1"}), say("proxied"))
    assert world.model.headers[-1]["host"] == "model.invalid"
