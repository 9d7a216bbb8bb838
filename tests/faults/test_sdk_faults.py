"""The SDK before a server that misbehaves."""

import asyncio
import json
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from harness import PATIENCE, is_alive, until

from moorage import client as sdk
from moorage.client import blocking, events, handle
from moorage.wire.jsonrpc import REPLY_TOO_LONG

FAKE = [sys.executable, "-IS", str(Path(__file__).parents[1] / "fake_app_server.py")]
NAMED = {"result": {"turn": {"id": "U"}}}


def fake(answers=None, twin=blocking, **options):
    return twin.AppServer.spawn([*FAKE, json.dumps(answers or {})], shutdown_timeout=0.2, **options)


def note(method, thread="T", turn="U", **params):
    return {"method": method, "params": {"threadId": thread, "turnId": turn, **params}}


def said(text, **where):
    return note("item/completed", item={"type": "agentMessage", "id": text[:4], "text": text}, **where)


def ended(status="completed", thread="T"):
    return {"method": "turn/completed", "params": {"threadId": thread, "turn": {"id": "U", "status": status}}}


def play(app, *steps, thread="T"):
    return app.start_turn(thread, "", extra={"play": steps})


def heard(app, **fields):
    return next(e.raw for e in app.events(PATIENCE) if e.kind == "heard" and fields.items() <= e.raw.items())


def test_a_start_that_fails_says_why(tmp_path):
    with pytest.raises(sdk.SpawnError, match="no-such-program: No such file"):
        blocking.AppServer.spawn("no-such-program")
    with pytest.raises(sdk.SpawnError, match="gone, which is not a directory"):
        blocking.McpAgent.spawn(cwd=tmp_path / "gone")
    for steps, why in [
        ([3], "exited with status 3. Its stderr ends:\nout of \ufffd"),
        ([{"error": {"code": 7, "message": "Go away"}}], "Go away"),
        ([{"result": 42}], "42, not an object"),
    ]:
        with pytest.raises(sdk.HandshakeError, match=why):
            fake({"initialize": [steps]})
    silent = ["sh", "-c", f"echo $$ >{tmp_path}/pid; echo thinking >&2; exec sleep 100"]
    with pytest.raises(sdk.CallTimeoutError, match=r"(?s)startup_timeout.*thinking"):
        blocking.AppServer.spawn(silent, startup_timeout=0.3, shutdown_timeout=0.1)
    assert not is_alive(int((tmp_path / "pid").read_text()))


def test_mistakes_in_the_calling_code_are_raised_at_once():
    for mistake, why in [
        (lambda: fake(on_aproval=None), "no option 'on_aproval'"),
        (lambda: fake(on_approval="accept"), "must be a function"),
        (lambda: fake(capabilities={"optOutNotificationMethods": ["turn/completed"]}), "cannot opt out"),
        (lambda: blocking.AppServer.connect("http://127.0.0.1"), "must be ws://"),
        (lambda: blocking.AppServer.connect("ws://127.0.0.1", token="a\r\nb: c"), "one line"),
    ]:
        with pytest.raises((TypeError, ValueError), match=why):
            mistake()
    with fake() as app, pytest.raises(TypeError, match="no option 'sandbx'"):
        app.start_thread(sandbx="read-only")


def test_the_handshake_carries_the_options():
    answers = {"initialize": [[{"result": {"userAgent": "fake/1"}}]]}
    echo = ["sh", "-c", 'read -r line; echo "$GIVEN${HOME-} $0 $1 $line" >&2']
    with pytest.raises(sdk.HandshakeError) as failed:
        blocking.AppServer.spawn(
            echo,
            env={"GIVEN": "yes", "HOME": None},
            args=["-v"],
            client_info=sdk.ClientInfo("mine", "2"),
            experimental=True,
            capabilities={"x": 1},
        )
    assert json.loads(str(failed.value).partition("yes app-server -v ")[2])["params"] == {
        "clientInfo": {"name": "mine", "version": "2"},
        "capabilities": {"experimentalApi": True, "x": 1},
    }
    with fake(answers) as app:
        assert app.info == {"userAgent": "fake/1"} and heard(app)["method"] == "initialized"


def test_garbage_and_bad_messages_fail_only_their_own_call():
    with fake() as app:
        noise = ["Fake 1.0", "42", "\xff", "", "[]", {"id": 999, "result": 1}, {"method": "odd", "params": [1]}]
        assert app.request("x", {"play": [*noise, {"result": "MEBIBYTE" * 8}]}).result() == "x" * (8 << 20)
        with pytest.raises(sdk.RpcError) as refused:
            app.request("x", {"play": [{"error": {"code": 5, "message": "No", "data": [1]}}]}).result()
        assert (refused.value.code, refused.value.message, refused.value.data) == (5, "No", [1])
        for failing in (
            app.request("x", {"set": object()}),
            app.start_turn("T", "\udcff"),
            app.start_turn("T", "x" * (64 << 20)),
            app.request("x", {"play": [{"result": "MEBIBYTE" * 65}]}),
            play(app, NAMED, said("MEBIBYTE" * 65)),
            app.start_thread(extra={"play": [{"result": {"thread": {"id": 5}}}]}),
            app.list_threads(extra={"play": [{"result": None}]}),
            play(app, {"result": {}}, thread="other"),
        ):
            with pytest.raises(sdk.SerializationError):
                failing.result(PATIENCE)
        assert app.request("x", {"play": [{"result": None}]}).result() is None


def test_early_and_unknown_events_reach_their_own_handle():
    odd = [{"type": "hologram", "id": "1", "depth": 3}, {"type": "commandExecution", "id": "2", "command": 5}]
    with fake() as app:
        steps = [said("earlier", turn="before"), said("other", thread="else"), note("turn/novel", colour="red")]
        steps += [*(note("item/completed", item=item) for item in odd), said("mine"), ended(), NAMED, 0]
        turn = play(app, *steps)
        assert [(type(item), item.raw) for item in turn.result().items[:2]] == [(sdk.Item, item) for item in odd]
        assert turn.result().text == "mine" and len(turn.result().items) == 3
        novel, *rest = turn
        assert (type(novel), novel.kind, novel.raw["colour"], len(rest)) == (sdk.Event, "turn/novel", "red", 4)
        with pytest.raises(AttributeError):
            novel.kind = "frozen"


def test_an_unread_stream_is_bounded_and_keeps_its_approvals_and_its_result(monkeypatch):
    monkeypatch.setattr(events, "MOST_EVENTS", 100)
    delta = note("item/agentMessage/delta", itemId="1", delta=".")
    asking = {"id": "q"} | note("item/commandExecution/requestApproval", command="ls")
    with fake(on_approval="manual") as app:
        many = play(app, NAMED, said("early"), asking, [events.MOST_EVENTS + 50, delta])
        large = play(app, NAMED, [20, said("MEBIBYTE", thread="V")], ended(thread="V"), thread="V")
        assert len(large.result().items) == 20 and next(iter(large)).count == 5
        missed, approval = next(iter(many)), next(iter(many))
        assert isinstance(missed, sdk.EventsMissed) and app.answer(approval, "accept_for_session")
        assert heard(app, id="q")["result"] == {"decision": "acceptForSession"}
        app.request("x", {"play": [ended()]})
        assert many.result().text == "early"
        rest = list(many)
        assert missed.count + sum(getattr(event, "count", 1) for event in rest) == events.MOST_EVENTS + 52


def test_every_request_of_the_server_is_answered_unless_it_is_withdrawn():
    def serve(method, params):
        if method == "refused":
            raise sdk.RpcError(9, "Not now")
        return {"doubled": params["n"] * 2}

    requests = [{"id": name, "method": name, "params": {"n": 2}} for name in ("known", "refused")]
    with fake() as app:
        app.request("x", {"play": [requests[0], '{"id": 7, "method": 7}']})
        assert heard(app, id=7)["error"]["code"] == -32600 and heard(app, id="known")["error"]["code"] == -32601
    release = threading.Event()
    with fake(on_request=serve, on_approval=lambda _: release.wait(PATIENCE) and "accept") as app:
        for request, answer in zip(
            [*requests, {"id": "broken", "method": "broken"}],
            [
                {"doubled": 4},
                {"code": 9, "message": "Not now"},
                {"code": -32603, "message": "The client failed (KeyError)"},
            ],
            strict=True,
        ):
            app.request("x", {"play": [request]})
            assert answer in heard(app, id=request["id"]).values()
        turn = play(app, NAMED, {"id": 0} | note("item/fileChange/requestApproval"))
        approval = next(iter(turn))
        app.request("x", {"play": [note("serverRequest/resolved", requestId=0), {"result": {}}]}).result()
        assert not app.answer(approval, "accept")
        release.set()
        app.request("x", {"play": [ended()]})
        turn.result()


def test_the_last_thread_is_the_greatest_of_all_pages_and_a_circle_fails():
    def page(cursor, *keys):
        threads = [{"id": name, "updatedAt": new, "createdAt": old, "cwd": str(Path.cwd())} for new, old, name in keys]
        threads.append({"id": "elsewhere", "updatedAt": 9, "cwd": "/elsewhere"})
        return [{"result": {"data": threads, "nextCursor": cursor}}]

    pages = [
        page("1", (1, 9, "z"), (5, 2, "a")),
        page("2"),
        page("3", (5, 2, "b"), (5, 1, "y")),
        page(None, (4, 4, "x")),
    ]
    with fake({"thread/list": [*pages, page("a", (1, 1, "x")), page("b"), page("a")]}) as app:
        assert app.last_thread_id(".").result() == "b"
        with pytest.raises(sdk.ServerError, match="cursor 'a' twice"):
            app.last_thread_id(".").result()


def test_a_stream_goes_on_after_a_timeout():
    async def main():
        async with fake(twin=sdk) as app:
            stream = app.events(PATIENCE)
            await anext(stream)
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(anext(stream), 0.01)
            app.request("next")
            assert (await anext(stream)).raw["method"] == "next"

    asyncio.run(main())
    with fake() as app:
        heard(app, method="initialized")
        stream = app.events(0.01)
        for _ in range(2):
            with pytest.raises(sdk.CallTimeoutError):
                next(stream)


def test_wrong_options_are_refused_before_anything_starts():
    for wrong in ({"args": "--no-daemon"}, {"shutdown_timeout": None}, {"request_timeout": "5"}):
        for client in (blocking.AppServer, blocking.McpAgent):
            with pytest.raises(TypeError, match=next(iter(wrong))):
                client.spawn(FAKE, **wrong)
    with pytest.raises(ValueError, match="url"):
        blocking.AppServer.connect(token="secret")


def test_without_callbacks_only_questions_of_its_own_turns_are_refused():
    def questions(name, **where):
        methods = ("item/commandExecution/requestApproval", "mcpServer/elicitation/request")
        return [{"id": f"{name}{index}"} | note(method, **where) for index, method in enumerate(methods)]

    with fake() as app:
        with pytest.raises(TypeError, match="thread_id"):
            app.resume_thread(None)
        app.resume_thread("T", extra={"play": [*questions("other", turn="O"), {"result": {"thread": {"id": "T"}}}]})
        play(app, *questions("early"), NAMED, *questions("subagent", thread="S", turn="S"))
        app.request("review/start", {"play": [{"result": {"turn": {"id": "R"}}}, *questions("review", turn="R")]})
        answers = (each.raw for each in app.events(PATIENCE) if each.kind == "heard" and "method" not in each.raw)
        answered = {next(answers)["id"] for _ in range(6)}
        assert answered == {f"{name}{index}" for name in ("early", "subagent", "review") for index in range(2)}


def test_every_handle_ends_whatever_the_server_does(monkeypatch):
    monkeypatch.setattr(handle, "CANCEL_SECONDS", 0.05)

    async def main():
        async with fake(twin=sdk) as app:
            ignored, deaf = app.request("silence"), play(app, NAMED, thread="deaf")
            for call in (ignored, deaf):
                with pytest.raises(TimeoutError):
                    await asyncio.wait_for(call.result(), 0.01)
                assert not call.done()
                call.cancel()
                with pytest.raises(sdk.CallCancelledError):
                    await call
            with pytest.raises(sdk.ChannelClosedError, match="Thread T was closed"):
                await play(app, NAMED, note("thread/closed"))
            assert (await play(app, NAMED, said("in time"), ended(), note("thread/closed"))).text == "in time"

            turn = play(app, NAMED)
            calls = [turn, app.start_turn("unnamed", ""), app.request("silence"), turn.steer("more")]
            for call in (*calls, app.request("x", {"play": [9]})):
                with pytest.raises(sdk.TransportError, match=r"(?s)status 9.*luck"):
                    await call
            with pytest.raises(sdk.TransportError):
                await app.start_thread()
            with pytest.raises(sdk.TransportError):
                [event async for event in app.events()]
        async with fake(twin=sdk, request_timeout=0.05) as app:
            with pytest.raises(sdk.CallTimeoutError, match="request_timeout"):
                await app.start_thread()
        assert asyncio.all_tasks() == {asyncio.current_task()}

    asyncio.run(main())


def test_a_call_is_settled_by_events_that_come_under_an_aborted_call():
    def event(request_id, turn, kind, **fields):
        meta = {"requestId": request_id, "threadId": "T"}
        return {"method": "codex/event", "params": {"_meta": meta, "id": turn, "msg": {"type": kind, **fields}}}

    plays = [
        [event(2, "1", "turn_aborted")],
        [event(2, "1", "turn_aborted"), event(2, "2", "task_complete", last_agent_message="astray")],
        [{"id": "form", "method": "elicitation/create"}, event(3, "3", "error", message="No luck")],
    ]
    with blocking.McpAgent.spawn([*FAKE, json.dumps({"tools/call": plays})]) as agent:
        with pytest.raises(sdk.CallCancelledError):
            agent.codex("").result(PATIENCE)
        assert agent.codex_reply("T", "").result(PATIENCE).text == "astray"
        with pytest.raises(sdk.ServerError, match="No luck"):
            agent.codex_reply("T", "").result(PATIENCE)
        assert heard(agent, id="form")["result"]["action"] == "decline"


def stubborn(pids):
    """A wrapper that outlives its input and ignores SIGTERM, with a child, an orphan and one in a new session."""
    apart = f"{sys.executable} -ISc 'import os, time; os.setsid(); time.sleep(100)'" if sys.platform == "linux" else ":"
    note_pid = f"echo $! >>{pids}"
    shell = f"trap '' TERM; echo $$ >{pids}; (sleep 100 & {note_pid}); {apart} & {note_pid}; \"$@\"; sleep 100"
    return ["sh", "-c", shell, "sh", *FAKE, "{}"]


def survivors(pids):
    found = pids.read_text().split()
    assert len(found) == 3
    return [pid for pid in found if is_alive(int(pid))]


def test_closing_leaves_no_child_of_a_stubborn_wrapper(tmp_path):
    with blocking.AppServer.spawn(stubborn(pids := tmp_path / "pids"), shutdown_timeout=0.1) as app:
        assert len(survivors(pids)) >= 2
    assert survivors(pids) == []
    app.close()


@pytest.mark.parametrize("ending", ["with app: wait()", "wait()"])
def test_ctrl_c_and_a_plain_exit_close_the_client(tmp_path, ending):
    program = f"""
import signal
from moorage.client.blocking import AppServer
signal.signal(signal.SIGINT, signal.default_int_handler)
app = AppServer.spawn({stubborn(pids := tmp_path / "pids")!r}, shutdown_timeout=0.1)
def wait():
    print(flush=True)
    app.request("silence").result()
{ending}
"""
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as user:
        user.stdout.readline()
        user.send_signal(signal.SIGINT)
        said = user.communicate(timeout=PATIENCE)[1]  # and may end with a warning of a coroutine that never began
        assert b"\nKeyboardInterrupt\n" in said and said.count(b"Traceback") == 1, said
    until(lambda: survivors(pids) == [])


def test_a_thread_that_comes_abridged_or_too_long_is_read_in_pages_and_its_patch_is_shown_whole():
    change = {"path": "a", "kind": {"type": "add"}, "diff": "whole"}
    turn = {"id": "U", "status": "inProgress"}
    patch = {"type": "fileChange", "id": "P", "status": "inProgress", "changes": [change]}
    asking = note("item/fileChange/requestApproval", itemId="P") | {"id": "Q"}
    too_long = {"error": {"code": -32603, "message": "too long", "data": REPLY_TOO_LONG}}
    answers = {
        "thread/fork": [[{"result": {"thread": {"id": "F", "turns": [turn]}, "isAbridged": True}}]],
        "thread/resume": [
            [too_long, asking],
            [{"result": {"thread": {"id": "T"}, "activeTurn": turn | {"items": [patch]}}}],
        ],
        "thread/turns/list": [[{"result": {"data": [turn]}}]] * 2,
        "thread/items/list": [[{"result": {"data": [{"turnId": "U", "item": patch}]}}]] * 3,
    }
    with fake(answers, on_approval=lambda approval: "decline") as app:
        for opened in (app.fork_thread("T").result(), app.resume_thread("T").result()):
            assert opened.turns[0].items[0].raw == patch
        approval = next(each for each in app.events(PATIENCE) if isinstance(each, sdk.Approval))
        assert [each.diff for each in approval.changes] == ["whole"]
        page = app.list_items("T").result()
        assert (page.turn_ids, page.items[0].changes, page.next_cursor) == (("U",), approval.changes, None)
