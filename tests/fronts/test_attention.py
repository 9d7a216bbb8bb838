"""Which threads need their user, Codex's `notify`, and keys that are corrected."""

import json
import sys
from contextlib import closing
from http.client import HTTPConnection

from acp_editor import Editor
from gateway_wire import Viewer
from harness import App, World, toml, until

from moorage.domain.events import CRASHED, STOPPED
from moorage.testing import call, say, script

CHANGED = "moorage/attention/changed"
ASKING = {"approvalPolicy": "untrusted", "sandbox": "danger-full-access"}


def needing(app):
    return {each["threadId"]: each["attention"] for each in app.call("moorage/attention")["threads"]}


def refuse(app, thread):
    assert app.end_of(app.begin_turn(thread, say("no", fail=[401])))["status"] == "failed"
    return thread


def mcp_call(world, tool, env=None, **arguments):
    client = App(world.start("mcp-server", env=env))
    client.call("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo={"name": "t", "version": "1"})
    return client.call("tools/call", name=tool, arguments=arguments)


def page_of_link(world, env):
    url, code = world.run("web", "--no-open", env=env).stdout.strip().split("/#code=")
    with closing(HTTPConnection(url.removeprefix("http://"))) as connection:
        connection.request("POST", "/page/token", json.dumps({"code": code}))
        token = json.load(connection.getresponse())["token"]
    return Viewer(world, **{"Authorization": "", "Sec-WebSocket-Protocol": f"moorage-v1, moorage-token.{token}"})


def test_marks_are_set_by_turns_and_cleared_by_reading_on_any_front(world):
    chat, codex = world.app(), world.app()
    chat.call("moorage/attention/look", threadId=None)
    assert chat.call("moorage/attention") == {
        "counts": dict.fromkeys(("working", "waiting", "unread", "failed"), 0),
        "threads": [],
    }
    done, failed, asks, watched = chat.thread(), chat.thread(), chat.thread(**ASKING), chat.thread()
    chat.call("moorage/attention/look", threadId=watched)
    chat.turn(watched, say("seen"))
    assert chat.take(CHANGED, threadId=watched, attention="idle")["params"]["isWatched"]
    chat.turn(done, say("done"))
    refuse(chat, failed)
    chat.begin_turn(asks, call("exec_command", {"cmd": "touch x"}))
    told = chat.take(CHANGED, threadId=asks, attention="waiting")["params"]
    assert told["counts"] == {"working": 0, "waiting": 1, "unread": 1, "failed": 1}
    assert (told["cwd"], told["isWatched"]) == (str(world.workspace), False)

    # Clients that know nothing of marks read the answers to their own turns.
    codex.turn(codex.thread(), say("delivered"))
    assert world.run("exec", script(say("delivered"))).returncode == 0
    editor, page = Editor(world), Viewer(world)
    editor.prompt(editor.new(), say("delivered"))
    page.run(page.create(), say("delivered"))
    assert not mcp_call(world, "codex", prompt=script(say("delivered"))).get("isError")
    assert needing(chat) == {done: "unread", failed: "failed", asks: "waiting"}

    chat.unload(done)
    listed = json.loads(world.run("threads", "--json").stdout)
    assert [(it["state"], it["attention"]) for it in listed if it["id"] == done] == [("idle", "unread")]
    shown = world.run("threads")
    assert "unread" in shown.stdout
    assert "1 waiting for you, 1 unread, 1 failed" in shown.stderr
    assert world.run("threads", "show", done).returncode == 0
    chat.take(CHANGED, threadId=done, attention="idle")
    assert (
        page.take("sessions.changed", session_id=done, attention="idle", status="not_loaded")["params"]["counts"][
            "unread"
        ]
        == 0
    )
    assert done not in chat.call("thread/loaded/list")["data"]
    assert [it["id"] for it in json.loads(world.run("threads", "--json").stdout)] == [it["id"] for it in listed]

    assert page.call("session.info", session_id=failed)["attention"] == "failed"
    page.call("session.look", session_id=failed)
    page.call("session.look", session_id=asks)
    assert needing(chat) == {asks: "waiting"}
    chat.turn(done := chat.thread(), say("again"))
    codex.call("thread/resume", threadId=done)
    assert needing(chat) == {asks: "waiting"}

    world.configure('approval_policy = "untrusted"')
    session = page.create("archived")
    page.mutate(session, "archive", archived=True)
    page.snapshot(session)
    page.submit(session, call("exec_command", {"cmd": "touch y"}))
    page.event("approval.request", session_id=session)
    waiting = page.call("session.list", waiting=True)
    assert {(it["session_id"], it["attention"]) for it in waiting["sessions"]} == {
        (asks, "waiting"),
        (session, "waiting"),
    }
    assert (waiting["counts"]["waiting"], waiting["sessions"][0]["project"]) == (2, str(world.workspace))
    assert world.run("threads").stdout.count(" waiting ") == 2


def test_a_crash_is_called_a_crash_and_marks_outlive_it(world):
    app = world.app()
    app.call("moorage/attention/look", threadId=None)
    done, stopped, crashed, read_first = (app.thread() for _ in range(4))
    app.turn(done, say("done"))
    turns = {each: app.begin_turn(each, say("so far", hold="never")) for each in (stopped, crashed, read_first)}
    app.call("turn/interrupt", threadId=stopped, turnId=turns[stopped])
    assert app.end_of(turns[stopped])["error"] is None
    app.call("thread/unsubscribe", threadId=read_first)
    assert needing(app) == {done: "unread", crashed: "working", read_first: "working"}
    world.kill_daemon()
    ended = app.end_of(turns[crashed])
    assert (ended["status"], ended["error"]["message"]) == ("interrupted", CRASHED)
    app.take(CHANGED, threadId=read_first, attention="failed")
    assert needing(app) == {done: "unread", crashed: "failed", read_first: "failed"}

    assert CRASHED in world.run("threads", "export", read_first).stdout
    page = Viewer(world)
    page.call("session.look", session_id=None)
    assert [page.snapshot(each)["messages"][-1]["crashed"] for each in (read_first, stopped)] == [True, False]
    assert needing(app) == {done: "unread", crashed: "failed"}  # loading it did not bring the mark back

    turn = app.begin_turn(stopped, say("so far", hold="never"))
    world.run("daemon", "stop")
    assert app.end_of(turn)["error"]["message"] == STOPPED

    app.process.kill()
    world.run("daemon", "stop")
    with closing(World(world.outside, world.model)) as other:
        assert world.run("store", "copy", "configured", str(other.home / "threads.db")).returncode == 0
        assert needing(other.app()) == {done: "unread", crashed: "failed", stopped: "failed"}


def test_notify_runs_once_for_each_completed_turn_and_its_failure_is_shown(world):
    told = world.root / "told"
    program = f"import json, sys; print(sys.argv[1], file=open({str(told)!r}, 'a'))\n"
    program += "sys.exit('fail' in sys.argv[1][-20:] and 'no bell' or 0)"
    world.configure(f"notify = {toml([sys.executable, '-c', program])}")
    (world.workspace / "json.py").write_text("raise SystemExit('the workspace was imported')")
    (world.workspace / ".codex").mkdir()
    (world.workspace / ".codex/config.toml").write_text(f"notify = {toml(['touch', str(world.root / 'project')])}")
    app = world.app()
    thread = app.thread()
    refuse(app, thread)
    turn = app.turn(thread, say("é" * 100_000))
    until(lambda: told.exists() and told.read_text().endswith("\n"))
    app.turn(thread, say("fail"))
    app.next(lambda it: it.get("method") == "warning" and "(no bell)" in it["params"]["message"])
    long, short = map(json.loads, told.read_text().splitlines())
    assert long.pop("last-assistant-message").startswith("é" * 1000)
    assert long.pop("input-messages")[0].startswith("scripted:")
    about = {"thread-id": thread, "turn-id": turn["id"], "cwd": str(world.workspace), "client": "vscode"}
    assert long == {"type": "agent-turn-complete", **about}
    assert short["last-assistant-message"] == "fail"
    assert not (world.root / "project").exists()


def test_a_corrected_key_takes_effect_at_the_next_turn_from_any_front(world):
    world.configure(provider='env_key = "KEY"')
    wrong = world.app(env={"KEY": "wrong"})

    def refused():
        return refuse(wrong, wrong.thread())

    def last_key():
        return world.model.headers[-1]["authorization"].removeprefix("Bearer ")

    right = world.app(env={"KEY": "app"})
    right.turn(thread := refused(), say("yes"))
    assert last_key() == "app"
    world.run("exec", "resume", thread, script(say("yes")), env={"KEY": "later"})
    assert last_key() == "app"  # a key that works is kept
    world.run("exec", "resume", refused(), script(say("yes")), env={"KEY": "exec"})
    assert last_key() == "exec"
    mcp_call(world, "codex-reply", {"KEY": "mcp"}, threadId=refused(), prompt=script(say("yes")))
    assert last_key() == "mcp"
    thread, page = refused(), page_of_link(world, {"KEY": "old"})
    opened = page.create()
    assert world.run("web", "--no-open", env={"KEY": "link"}).returncode == 0
    page.run(opened, say("yes", fail=[401]))  # the refusal of the old key does not cost the turn
    assert last_key() == "link"
    wrong.turn(thread, say("yes"))
    assert last_key() == "wrong"  # the page has never had this thread

    editor, missing = Editor(world, env={"KEY": "editor"}), world.app().thread()
    editor.open("load", missing)
    assert (editor.prompt(missing, say("yes")), last_key()) == ("end_turn", "editor")

    thread = refused()
    assert world.run("login", "loopback", stdin=b"stored").returncode == 0
    wrong.turn(thread, say("yes"))
    assert last_key() == "stored"
