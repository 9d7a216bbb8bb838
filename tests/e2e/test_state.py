"""A chat keeps what a process of its own would have kept, or is told that it has not."""

import json

import pytest
from harness import MODERN, App, RefusedError, is_alive, outputs, until

from moorage.testing import call, fake_server, say

RESTARTED = "has been restarted"
FAILURE = {"before": json.dumps({"content": [{"type": "text", "text": "No such table."}], "isError": True})}


def agent(world, *arguments, **options):
    client = App(world.start("hub", *arguments, **options))
    client.call("initialize", protocolVersion="2025-11-25", capabilities={}, clientInfo={"name": "a", "version": "1"})
    client.send(method="notifications/initialized")
    return client


def use(client, tool, **arguments):
    result = client.call("tools/call", name=tool, arguments=arguments)
    return result.get("structuredContent") or result


def outlast_idleness(app, thread):
    """The canary falls idle after every other server, with the same timeout."""
    canary = app.tool(thread, server="canary")["pid"]
    until(lambda: not is_alive(canary))


@pytest.mark.parametrize(
    ("server", "tool", "stays"),
    [
        (fake_server(versions=MODERN), "write", True),
        (fake_server(versions=MODERN), "read", False),
        (fake_server(versions=MODERN) | {"share": "never"}, "read", True),
        (fake_server(versions=MODERN) | {"share": "always"}, "write", False),
        (fake_server() | {"share": "always"}, "write", False),
        (fake_server(name="memory-server"), "write", False),
        (fake_server(name="memory-server") | {"share": "copy-on-write"}, "write", True),
    ],
)
def test_idleness_stops_only_a_process_that_nobody_would_miss(world, server, tool, stays):
    brief = {"idle_timeout_sec": 0.1}
    world.configure(one=server | brief, canary=fake_server() | brief)
    app = world.app()
    pid = app.tool(thread := app.thread(), tool)["pid"]
    outlast_idleness(app, thread)
    assert until(lambda: is_alive(pid) == stays) and (app.tool(thread)["pid"] == pid) == stays


def test_agents_share_a_modern_server_only_while_nobody_has_written_to_it(world):
    world.configure(one=fake_server(versions=MODERN))
    app = world.app()
    threads, agents = [app.thread(), app.thread()], [agent(world, "one") for _ in range(3)]
    common = app.tool(threads[0])["pid"]
    assert {use(each, "read")["pid"] for each in agents} == {common}
    assert [app.tool(thread, "write")["counter"] for thread in threads] == [1, 2]
    reads = [use(each, "read") for each in agents]
    assert {each["counter"] for each in reads} == {0} and len({each["pid"] for each in reads}) == 1
    assert [use(each, "write")["counter"] for each in (*agents[:2], agents[0])] == [1, 1, 2]
    assert use(agents[2], "read")["counter"] == 0 and app.tool(threads[0])["counter"] == 2


@pytest.mark.parametrize("server", [fake_server(versions=MODERN, leases=True), fake_server(name="memory-server")])
def test_agents_write_to_one_process_that_offers_leases_or_is_known_to_keep_nothing(world, server):
    world.configure(one=server)
    assert [use(agent(world, "one"), "write")["counter"] for _ in range(2)] == [1, 2]


def test_failures_after_an_idle_stop_say_so_until_the_model_has_recovered(world):
    world.configure(one=fake_server(versions=MODERN) | {"idle_timeout_sec": 0.1})
    app = world.app()
    thread = app.thread()

    def is_told():
        return RESTARTED in str(app.reply(app.begin_tool(thread, "reply", **FAILURE))["content"])

    pid = app.tool(thread)["pid"]
    until(lambda: not is_alive(pid))
    world.configure(one=fake_server(versions=MODERN))
    assert world.run("mcp", "restart", "one").returncode == 0
    app.call("config/mcpServer/reload")
    assert RESTARTED not in str(app.reply(app.begin_tool(thread)))
    assert is_told()
    with pytest.raises(RefusedError, match=RESTARTED):
        app.tool(thread, "unknown")
    app.turn(thread, call("mcp__one__reply", FAILURE), say("Oh."))
    assert outputs(world.model.requests[-1])[-1].count(RESTARTED) == 1
    app.tool(thread)
    assert not is_told()


def test_a_failure_says_so_after_a_write_has_moved_the_agent_to_another_process(world):
    world.configure(one=fake_server())
    first, second = agent(world, "one"), agent(world, "one")
    assert RESTARTED not in str(use(first, "reply", **FAILURE)) + str(use(second, "reply", **FAILURE))
    use(first, "write")
    assert RESTARTED in str(use(first, "reply", **FAILURE)) and RESTARTED not in str(use(second, "reply", **FAILURE))


def test_a_failure_says_so_in_a_thread_that_was_unloaded_since_its_last_call(world):
    world.configure(one=fake_server(), other=fake_server())
    app = world.app()
    app.turn(thread := app.thread(), call("mcp__one__read"))
    app.unload(thread)
    until(lambda: not world.servers())
    app.call("thread/resume", threadId=thread)
    app.turn(thread, call("mcp__one__reply", FAILURE), call("mcp__other__reply", FAILURE), say("Oh."))
    assert [RESTARTED in output for output in outputs(world.model.requests[-1])] == [False, True, False]


def test_an_agent_is_told_of_the_state_that_went_with_the_daemon(world):
    world.configure(one=fake_server())
    writer, reader = agent(world, "one"), agent(world, "one")
    use(reader, "read")
    use(writer, "write")
    assert world.run("daemon", "stop").returncode == 0
    assert RESTARTED in writer.call("tools/call", name="read")["content"][-1]["text"]
    assert RESTARTED not in str(reader.call("tools/call", name="read"))
    assert RESTARTED in str(use(reader, "reply", **FAILURE))


def test_a_process_that_was_only_listed_stops_and_one_that_was_called_stays(world):
    world.configure(listed=fake_server(), called=fake_server(), needed=fake_server() | {"required": True})
    app = world.app()
    app.turn(thread := app.thread())
    app.tool(thread, server="called")
    running = lambda: {row["name"] for row in app.servers() if row["pid"]}  # noqa: E731
    until(lambda: "listed" not in running())
    assert running() == {"called", "needed"} and app.tool(thread, server="listed")
