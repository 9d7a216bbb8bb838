"""What the SDK does with a real server. tests/interop runs the same tests against Codex, by another `server`."""

import asyncio
import json
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass

import pytest
from harness import PATIENCE, World, texts

from moorage import client as sdk
from moorage.client import blocking
from moorage.testing import ScriptedModel, call, fake_server, say, script

ASKING = {"sandbox": "read-only", "approval_policy": "on-request"}
FREE = {"sandbox": "danger-full-access", "approval_policy": "never"}


@dataclass
class Server:
    world: World
    env: dict
    app_binary: str | None = None
    mcp_binary: str | None = None

    def app(self, twin=sdk, **options):
        return twin.AppServer.spawn(self.app_binary, **self._where(), **options)

    def mcp(self, twin=sdk, **options):
        return twin.McpAgent.spawn(self.mcp_binary, **self._where(), **options)

    def _where(self):
        return {"env": dict.fromkeys(os.environ) | self.env, "cwd": self.world.workspace}


@pytest.fixture(scope="module")
def shared_world(tmp_path_factory):
    with ScriptedModel() as model, closing(World(tmp_path_factory.mktemp("sdk").resolve(), model)) as world:
        yield world


@pytest.fixture(scope="module")
def server(shared_world):
    return Server(shared_world, shared_world.env)


def run(work):
    return asyncio.run(asyncio.wait_for(work, PATIENCE))


def touch(name):
    return call(
        "exec_command", {"cmd": f"touch {name}", "sandbox_permissions": "require_escalated", "justification": "?"}
    )


def add_file(name):
    patch = f"*** Begin Patch\n*** Add File: {name}\n+hello\n*** End Patch"
    return call("exec_command", {"cmd": f"apply_patch <<'EOF'\n{patch}\nEOF"})


async def first(handle, kind):
    return await anext(event async for event in handle.events(PATIENCE) if isinstance(event, kind))


def test_turns_give_their_own_events_and_results(server, tmp_path):
    async def main():
        async with server.app(client_info=sdk.ClientInfo("mine", "1.2")) as app:
            assert app.info["userAgent"]
            one, two = await asyncio.gather(*(app.start_thread(cwd=tmp_path, **FREE) for _ in range(2)))
            assert (one.cwd, one.status, one.raw["modelProvider"]) == (str(tmp_path), "idle", "loopback")
            held = app.start_turn(one.id, script(say("Hel", "lo", think="hm", hold="greeting")))
            other = app.start_turn(two.id, [script(call("exec_command", {"cmd": "echo hi; exit 3"}), say("ran"))])
            turn = await other
            (command,) = (item for item in turn.items if isinstance(item, sdk.CommandExecution))
            assert (command.status, command.exit_code, turn.text) == ("failed", 3, "ran") and "hi" in command.output
            assert isinstance(turn.items[0], sdk.UserMessage) and turn.usage.output_tokens == 2

            with pytest.raises(sdk.CallTimeoutError):
                await held.result(timeout=0.01)
            server.world.model.release("greeting")
            events = [event async for event in held]
            assert "".join(event.text for event in events if isinstance(event, sdk.TextDelta)) == "Hello"
            assert "".join(event.text for event in events if isinstance(event, sdk.ReasoningDelta)) == "hm"
            assert (events[0].kind, events[-1].kind) == ("turn/started", "turn/completed")
            assert {(event.thread_id, event.turn_id) for event in events} == {(one.id, held.turn_id)}
            assert (await held).text == "Hello" and held.request_id != other.request_id
            assert (await app.start_turn(two.id, script(say("more")))).usage.output_tokens == 1

            large = "é" * 1_500_000
            await app.start_turn(one.id, script(say("{}")), output_schema={"type": "object", "description": large})
            assert server.world.model.requests[-1]["text"]["format"]["schema"]["description"] == large
            with pytest.raises(sdk.ServerError, match="scripted failure 400"):
                await app.start_turn(two.id, script(say(fail=[400])))
            with pytest.raises(sdk.RpcError, match="thread") as refused:
                await app.start_turn("nonsense", "hi")
            assert refused.value.code == -32600

    run(main())


def test_a_command_that_outlives_its_turn_is_among_the_items(server, tmp_path):
    endless = call("exec_command", {"cmd": "echo up; touch up; sleep 90", "yield_time_ms": 0})
    waits = call("exec_command", {"cmd": "until [ -e up ]; do sleep 0.01; done"})
    with server.app(blocking) as app:
        thread = app.start_thread(cwd=tmp_path, **FREE).result()
        items = app.start_turn(thread.id, script(endless, waits, say("ok"))).result().items
    running, done = (each for each in items if isinstance(each, sdk.CommandExecution))
    assert (running.status, running.exit_code) == ("inProgress", None)
    assert running.output == "up\n" or server.app_binary  # Codex sends none of it
    assert running.raw["processId"] and done.exit_code == 0


def test_a_turn_can_be_steered_cancelled_and_interrupted(server):
    async def main():
        async with server.app() as app:
            thread = await app.start_thread()
            turn = app.start_turn(thread.id, script(say("first", hold="steered")))
            await first(turn, sdk.TextDelta)
            await app.steer_turn(thread.id, turn.turn_id, "and this")
            await turn.steer(script(say("second")))
            server.world.model.release("steered")
            assert (await turn).text == "second"
            assert "and this" in texts(server.world.model.requests[-1], "user")
            with pytest.raises(sdk.RpcError):
                await turn.steer("too late")

            for stop in ("at once", "by its handle", "by its id"):
                turn = app.start_turn(thread.id, script(say("never", hold="forever")))
                if stop != "at once":
                    await turn.steer(script(say("never", hold="forever")))
                    await first(turn, sdk.TextDelta)
                await app.interrupt_turn(thread.id, turn.turn_id) if stop == "by its id" else turn.cancel()
                with pytest.raises(sdk.CallCancelledError, match="interrupted"):
                    await turn
            assert (await app.start_turn(thread.id, script(say("again")))).text == "again"

            left = app.start_turn(thread.id, script(say("never", hold="forever")))
            await first(left, sdk.TextDelta)
        for handle in (left, app.start_thread(), app.start_turn(thread.id, "hi")):
            with pytest.raises(sdk.ChannelClosedError):
                await handle
        async with server.app() as app:
            assert (await app.resume_thread(thread.id)).turns[-1].status == "interrupted"

    run(main())


def test_threads_are_resumed_forked_and_listed(server, tmp_path):
    (tmp_path / "link").symlink_to(project := tmp_path / "project")
    project.mkdir()
    (tmp_path / "other link").symlink_to("other")
    (tmp_path / "other").mkdir()

    async def main():
        async with server.app() as app:
            assert await app.last_thread_id(project) is None
            thread = await app.start_thread(cwd=project, developer_instructions="Be brief.")
            turns = [await app.start_turn(thread.id, script(say(word))) for word in ("one", "two")]
            assert "Be brief." in json.dumps(server.world.model.requests[-1])
        async with server.app() as app:
            assert [turn.text for turn in (await app.resume_thread(thread.id)).turns] == ["one", "two"]
            fork = await app.fork_thread(thread.id, last_turn_id=turns[0].id)
            assert (fork.forked_from_id, [turn.text for turn in fork.turns]) == (thread.id, ["one"])
            await app.start_turn(fork.id, script(say("three")))
            page = await app.list_threads(cwd=project, limit=1)
            rest = await app.list_threads(cwd=project, cursor=page.next_cursor)
            assert [each.id for each in (*page.threads, *rest.threads)] == [fork.id, thread.id]
            assert await app.last_thread_id(tmp_path / "link") == fork.id
            assert (await app.request("thread/read", {"threadId": fork.id}))["thread"]["id"] == fork.id

            async with server.mcp() as agent:
                reply = await agent.codex(script(say("by MCP")), cwd=tmp_path)
                linked = await agent.codex(script(say("by a link")), cwd=tmp_path / "other link")
            assert await app.last_thread_id(tmp_path / "other") == linked.thread_id
            assert await app.last_thread_id(tmp_path) == reply.thread_id

            turn = app.start_turn(fork.id, script(say("never", hold="forever")))
            await first(turn, sdk.TextDelta)
            await app.request("thread/unsubscribe", {"threadId": fork.id})
            with pytest.raises(sdk.ChannelClosedError, match=fork.id):
                await turn

    run(main())


@pytest.mark.parametrize("front", ["app", "mcp"])
def test_only_a_clear_yes_approves(server, tmp_path, front, caplog):
    asked = []

    async def decide(approval):
        asked.append(approval)
        name = (approval.command or approval.changes[0].path).strip("'\"").split()[-1].rpartition("/")[2]
        return {"yes": "accept", "patched": "accept", "no": "decline", "unclear": True, "stop": "cancel"}[name]

    async def begin(client, *steps):
        if front == "mcp":
            return client.codex(script(*steps), cwd=tmp_path, **ASKING)
        return client.start_turn((await client.start_thread(cwd=tmp_path, **ASKING)).id, script(*steps))

    async def main():
        spawn = getattr(server, front)
        async with spawn(on_approval=decide) as client:
            handle = await begin(client, *map(touch, ("yes", "no", "unclear", "raises")), add_file("patched"))
            assert (await handle).text == "done"
            assert [event async for event in handle if isinstance(event, sdk.Approval)] == asked
            assert [each.subject for each in asked] == ["command"] * 4 + ["patch"]
            assert (asked[0].cwd, asked[0].thread_id) == (str(tmp_path), handle.thread_id)
            assert [(each.kind, each.diff) for each in asked[-1].changes] == [("add", "hello\n")]
            with pytest.raises(sdk.CallCancelledError):
                await (await begin(client, touch("stop")))
        async with spawn() as client:
            assert (await (await begin(client, touch("unasked")))).text == "done"
        async with spawn(on_approval="manual") as client:
            handle = await begin(client, touch("by-hand"), touch("unanswered"))
            assert client.answer(await first(handle, sdk.Approval), "accept")
            unanswered = await first(handle, sdk.Approval)
            handle.cancel()
            with pytest.raises(sdk.CallCancelledError, match="interrupted"):
                await handle
            assert not client.answer(unanswered, "accept")

    run(main())
    assert sorted(path.name for path in tmp_path.iterdir()) == ["by-hand", "patched", "yes"]
    assert "returned True" in caplog.text and "KeyError: 'raises'" in caplog.text


def test_an_mcp_tool_is_approved_like_a_command(server):
    asked = []
    config = {"mcp_servers.one": fake_server() | {"default_tools_approval_mode": "prompt"}}

    def decide(approval):
        asked.append((approval.subject, approval.server, approval.tool, approval.arguments))
        return "accept" if len(asked) == 1 else "decline"

    with server.app(blocking, on_approval=decide) as app:
        thread = app.start_thread(config=config, **ASKING).result()
        turn = app.start_turn(thread.id, script(*[call("mcp__one__write", {"value": "x"})] * 2)).result()
    assert asked == [("tool", "one", "write", {"value": "x"})] * 2
    assert [item.status for item in turn.items if isinstance(item, sdk.McpToolCall)] == ["completed", "failed"]


def test_the_agent_as_mcp_tools(server):
    async def main():
        async with server.mcp() as agent:
            assert agent.info["serverInfo"]["name"]
            assert {tool["name"] for tool in (await agent.request("tools/list"))["tools"]} == {"codex", "codex-reply"}
            calls = [agent.codex(script(say(word, "!")), base_instructions="Shout.") for word in ("one", "two")]
            for word, handle in zip(("one!", "two!"), calls, strict=True):
                events = [event async for event in handle]
                assert "".join(event.text for event in events if isinstance(event, sdk.TextDelta)) == word
                assert events[-1].kind == "task_complete" and (await handle).text == word
            assert "Shout." in json.dumps(server.world.model.requests[-1])

            thread_id = (await calls[0]).thread_id
            held = agent.codex_reply(thread_id, script(say("never", hold="forever")))
            await first(held, sdk.TextDelta)
            unbegun = agent.codex(script(say("never", hold="forever")))
            for handle in (unbegun, held):
                handle.cancel()
            with pytest.raises(sdk.CallCancelledError, match="interrupted"):
                await held
            for word in "abcdef":  # from now on, Codex may send any event or reply under an earlier request's id
                reply = await agent.codex_reply(thread_id, script(say(word)))
                assert (reply.thread_id, reply.text) == (thread_id, word)
            with pytest.raises(sdk.ServerError, match="scripted failure 400"):
                await agent.codex_reply(thread_id, script(say(fail=[400])))

            failing = agent.codex(script(say(fail=[400])))
            with pytest.raises(sdk.ServerError, match="scripted failure 400"):
                await failing
            assert failing.thread_id
            with pytest.raises(sdk.ServerError, match="not found"):
                await agent.codex_reply("01a2ab50-dee9-7951-bccd-6baf7c780073", "hi")
            with pytest.raises(sdk.CallCancelledError):
                await unbegun.result(timeout=3)

    run(main())


def test_the_blocking_twin_works_from_threads_and_inside_a_loop(server, tmp_path):
    def decide(approval):
        is_known = app.request("thread/read", {"threadId": approval.thread_id}).result()["thread"]
        return "accept" if is_known else "decline"

    def converse(word):
        thread = app.start_thread(cwd=tmp_path, **ASKING).result()
        turn = app.start_turn(thread.id, script(touch(word), say(word)))
        return "".join(event.text for event in turn if isinstance(event, sdk.TextDelta)), turn.result().text

    async def inside_a_loop():
        with server.mcp(blocking) as agent:
            return agent.codex_reply(agent.codex("hi").result().thread_id, script(say("looped"))).result().text

    with server.app(blocking, on_approval=decide) as app, ThreadPoolExecutor(3) as pool:
        assert list(pool.map(converse, "abc")) == [(word, word) for word in "abc"]
    assert sorted(path.name for path in tmp_path.iterdir()) == list("abc")
    assert asyncio.run(inside_a_loop()) == "looped"
    assert server.world.processes("relay") == server.world.processes("-server") == []
