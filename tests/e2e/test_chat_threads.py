"""Several threads in one chat: switching, being called to one, and background commands."""

import json
import re
import sys
from contextlib import ExitStack, closing

import pytest
from chat_terminal import Terminal
from harness import TRUSTED, texts, until

from moorage.testing import call, say, script

GAINED, LOST, NEXT, PICK = "\x1b[I", "\x1b[O", "\x0e", "\x14"


@pytest.fixture
def terminal(world):
    with ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(closing(Terminal(world, *arguments, **options)))


def named(app, name, **settings):
    app.call("thread/name/set", threadId=(thread := app.thread(**settings)), name=name)
    return thread


def notifications(*chats):
    return [text for chat in chats for text in re.findall("\x1b]9;([^\x1b]*)\x1b\\\\\x07", chat.written().decode())]


def test_a_draft_a_question_and_a_turn_survive_switching_and_news_rings_once(world, model, terminal):
    app = world.app()
    app.call("moorage/attention/look", threadId=None)  # or it would count as reading the answers to its turns
    app.turn(old := named(app, "old \x1b]0;x\x07"), say("About zebras."))
    running = named(app, "running")
    app.begin_turn(running, say("Half", " way", hold="rest"))
    asks = script(call("exec_command", {"cmd": "touch made"}), say("Made", " it."))
    chat, beside = terminal("chat", "-a", "untrusted", "-s", "danger-full-access", asks), terminal("resume", old)
    beside.wait_for(r"About zebras[\s\S]*% of context")
    chat.wait_for(r"\[y\] yes")
    beside.wait_for("1 waiting · 1 working")
    # The picker selects its first other row once, and that would be this thread for as long as it is unread.
    until(lambda: old not in [each["threadId"] for each in app.call("moorage/attention")["threads"]])
    beside.press(LOST)
    chat.press(GAINED, "1st draft", PICK)
    chat.wait_for(r"Search:.*\n.*\n\n +waiting .*\(open\).*\n> working .*running\n +idle")
    chat.press("zebras", "Enter")
    chat.wait_for(r"waits for an answer[\s\S]*About zebras[\s\S]*1 waiting.*\n.*\n> *\n\s*\Z")
    model.release("rest")
    assert until(lambda: notifications(chat, beside)) == ["Done in work: running"]
    chat.press(PICK, "nothing has this", "Enter")
    chat.wait_for("No thread was found")
    chat.press("C-c")
    chat.wait_for(r"1 unread.*\n.*\n> *\n\s*\Z")
    chat.press("2nd draft", NEXT)
    chat.wait_for(r"\[y\] yes[\s\S]*^> 1st draft")
    chat.press("y")
    chat.wait_for(r"^Made it\.")
    chat.press(NEXT)
    chat.wait_for("^Half way")
    until(lambda: not app.call("moorage/attention")["threads"])

    chat.submit("/fork the copy")
    chat.wait_for(r"moorage the copy[\s\S]*This is a copy")
    chat.press(LOST)
    chat.wait_until_idle()
    model_text = script(say("In", " the copy", hold="copy"))
    app.call("thread/resume", threadId=(copy := json.loads(world.run("threads", "--json").stdout)[0]["id"]))
    app.call("turn/start", threadId=copy, input=[{"type": "text", "text": model_text}])
    model.release("copy")
    until(lambda: len(notifications(chat, beside)) == 2)
    assert "Half way" in texts(model.requests[-1], "assistant")
    assert notifications(chat)[-1] == "Done in work: the copy"
    chat.press("C-d")
    chat.wait_for(rf"Not sent to {old[-8:]}: 2nd draft[\s\S]*exit 0")
    assert len(notifications(chat, beside)) == 2 and b"\x1b]0;x" not in chat.written()
    assert b"\x1b[23;0t" in chat.written() and chat.written().rfind(b"?1004l") > chat.written().rfind(b"?1004h")


def test_a_background_command_is_shown_to_its_end_and_a_warning_goes(world, model, terminal):
    serve = (
        "import socket,time; s=socket.create_server(('127.0.0.1',0)); print('at',s.getsockname()[1]); time.sleep(99)"
    )
    (world.workspace / "serve.py").write_text(serve)
    app = world.app()
    app.turn(
        app.thread(**TRUSTED), call("exec_command", {"cmd": f"{sys.executable} -u serve.py", "yield_time_ms": 250})
    )
    chat = terminal("resume", "--last", script(say("Up", " again", fail=[429])), width=200)
    port = chat.wait_for(r"^Up again[\s\S]*^running \$ .*serve\.py · at (\d+)\n\n1 in the background")[1]
    assert "warning" not in chat.text() and b"warning" in chat.written()
    chat.submit("/ps")
    number = chat.wait_for(rf"^\[(\d+)\] .*serve\.py · port {port} · \d+ MB.*\n  at {port}")[1]
    chat.submit("/stop 0")
    chat.wait_for("No background command of this thread has the id '0'")
    chat.submit(f"/stop {number}")
    chat.wait_for(r"^\$ .*serve\.py\n  at \d+\n[\s\S]*143[\s\S]*\n\nscripted.*\n> *\n\s*\Z")
    assert "running" not in chat.text() and not world.processes("serve.py")
