"""`moorage chat` and `attach` on a real pty, read from the screen of a terminal emulator."""

import re
import stat
import time
from contextlib import ExitStack, closing

import pytest
from chat_terminal import Terminal
from harness import TRUSTED, outputs, texts, until

from moorage.testing import call, fake_server, say, script, together

PATCH = "*** Begin Patch\n*** Add File: new.txt\n" + "".join(f"+row {n}\n" for n in range(50)) + "*** End Patch"
ASKING = ("-a", "untrusted", "-s", "danger-full-access")
UNASKED = ("-a", "never", "-s", "danger-full-access")


@pytest.fixture
def terminal(world):
    with ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(closing(Terminal(world, *arguments, **options)))


def test_a_long_answer_is_drawn_once_whatever_becomes_of_the_window(world, model, terminal):
    chat = terminal()
    chat.wait_until_idle()
    lines = [f"- **item** number{n}.\n" for n in range(60)]
    tail = "".join(f"tail{n}. " for n in range(400))
    app = world.app()
    (thread,) = app.call("thread/loaded/list")["data"]
    app.begin_turn(thread, say("# Title\n\n```python\nx = [1]\n```\n", *lines, tail, hold="rest"))
    chat.wait_for(r"^tail0\.[\s\S]*tail399")
    for width in (120, 110):
        drawn = len(chat.written())
        chat.resize(width)
        until(lambda: b"tail399" in chat.written()[drawn:])  # noqa: B023
    model.release("rest")
    chat.wait_until_idle()
    shown = chat.text().partition("\nTitle")[2]
    assert re.findall(r"• item number(\d+)", shown) == [str(n) for n in range(60)]
    assert re.findall(r"tail(\d+)", shown) == [str(n) for n in range(400)]
    assert "x = [1]" in shown and "Working" not in shown
    assert b"\x1b[?1049h" not in chat.written()


def test_approvals_are_shown_in_full_and_take_one_key_pressed_after_them(world, model, terminal):
    chat = terminal("chat", *ASKING)
    chat.wait_until_idle()
    steps = [call("exec_command", {"cmd": "touch made"}), call("apply_patch", {"input": PATCH}), say("All", " done.")]
    chat.submit(script(*steps))
    chat.press("y", "a", "y")
    chat.wait_for(r"\[y\] yes")
    assert not (world.workspace / "made").exists()
    chat.press("a")
    chat.wait_for(r"^  \+row 49")
    chat.answer("r")
    chat.wait_for(r"^Why not\?")
    chat.submit("too long")
    chat.wait_for(r"^All done\.")
    assert "declined (too long)" in outputs(model.requests[-1])[-1] and re.search(r"│ touch made *$", chat.text(), re.M)
    assert [path.name for path in world.workspace.iterdir()] == ["made"]
    assert "touch" in world.run("rules", "list").stdout
    assert re.search(r"^> yay", chat.text(), re.M) and re.search(rb"\x1b\[32m *\+?row 49", chat.written())


def test_pasting_and_editing_under_a_question_answer_nothing_and_lose_nothing(world, terminal):
    chat = terminal("chat", *ASKING, script(call("exec_command", {"cmd": "touch made # one\rtwo"})))
    chat.wait_for(r"│ .*touch made # one\\rtwo[\s\S]*\[y\] yes")
    chat.submit("yes\nnot so fast ......")
    chat.wait_for(r"^> yes *\n  not so fast \.{6}")
    for _ in range(5):  # for longer than the pause, with no letter
        time.sleep(0.3)
        chat.press("BSpace")
    chat.press("BSpace", "a")
    chat.wait_for(r"\[y\] yes.*\n> yes *\n  not so fast a")
    assert not (world.workspace / "made").exists()
    time.sleep(1.1)
    chat.press("n")
    chat.wait_for(r"You answered: no[\s\S]*^\$ touch made # one\\rtwo")


def test_esc_under_a_question_interrupts_and_blames_nobody_else(terminal):
    chat = terminal("chat", *ASKING, script(call("exec_command", {"cmd": "touch made"})))
    chat.wait_for(r"\[y\] yes")
    chat.press("\x1b")
    chat.wait_for("The turn was interrupted")
    chat.wait_until_idle()
    assert "elsewhere" not in chat.text()


def test_leaving_keeps_the_turn_and_attach_finds_its_question(world, terminal):
    first = terminal("chat", *ASKING, script(call("apply_patch", {"input": PATCH}), say("Patched", " it.")))
    first.wait_for(r"\[y\] yes")
    first.submit("half a thought")
    first.press("C-d")
    short = first.wait_for(r"waits for an answer. To come back: moorage attach (\w{8})\nexit 0")[1]
    assert "Not sent: half a thought" in first.text() and "half a thought" in (world.home / "chat_history").read_text()
    world.run("exec", "a later thread")
    closed = terminal("attach", short)
    closed.wait_for(r"\[y\] yes")
    closed.close()
    until(lambda: not world.processes(f"attach {short}"))
    second, third = terminal("attach"), terminal("attach", short.upper())
    third.press("n")  # before it has even started
    for each in (second, third):
        each.wait_for(r"^  \+row 49[\s\S]*\[y\] yes")
    second.press("y")
    third.wait_for(r"answered elsewhere[\s\S]*^Patched it\.")
    assert (world.workspace / "new.txt").exists() and "[y] yes" not in third.text()


def test_steering_interrupting_commands_and_history(world, model, terminal):
    chat = terminal("chat", *UNASKED, script(call("exec_command", {"cmd": "echo live$((1+1)); sleep 60"})))
    chat.wait_for("^  live2")
    chat.press("C-c")
    chat.wait_for("The turn was interrupted")
    chat.submit(script(say("Held", " here", hold="steer")))
    chat.wait_for("^Held here")
    chat.submit("go left\nand then right")
    chat.wait_for(r"\(sent\)")
    model.release("steer")
    chat.wait_for("the prompt had no script")
    assert texts(model.requests[-1], "user")[-1] == "go left\nand then right"
    for line, shown in {
        "!echo own$((1+2))": "^  own3",
        "/rename my work": "now named my work",
        "/permissions read-only": "the sandbox is read-only",
        "/compact": "was summarised",
        "/review look at the tests": "^Review: look at the tests",
        "/nope": "no command /nope",
        "/quit now": "/quit takes nothing after it",
        "/new idea": "/new takes `worktree`",
        "/compact the tests": "/compact takes nothing after it",
        "/help": "Alt-Enter",
        "/model": "^scripted +loopback; none, low",
        "/model scripted-2 high": "the model is scripted-2 high",
        "/status": "^Name +my work",
        "/new": "To continue: moorage attach",
    }.items():
        chat.wait_until_idle()
        chat.submit(line)
        chat.wait_for(shown)
    chat.press("first\\", "Enter", "second", "Enter")
    until(lambda: texts(model.requests[-1], "user")[-1] == "first\nsecond")
    assert (model.requests[-1]["model"], model.requests[-1]["reasoning"]["effort"]) == ("scripted-2", "high")
    chat.submit("/quit")
    chat.wait_for("exit 0")
    assert stat.S_IMODE((world.home / "chat_history").stat().st_mode) == 0o600
    again = terminal("attach", "my work")
    again.wait_for("own3")
    again.wait_until_idle()
    again.press("Up", "Up")
    again.wait_for(r"^> first *\n  second")


def test_it_carries_on_after_the_daemon_dies_or_is_restarted(world, terminal):
    chat = terminal("chat", script(say("Half", " way", hold="never")))
    chat.wait_for("^Half way")
    world.kill_daemon()
    chat.wait_for("moorage crashed")
    chat.submit(script(say("Back", " again")))
    chat.wait_for("^Back again")
    chat.wait_until_idle()
    assert world.run("daemon", "stop").returncode == 0
    assert world.run("exec", "resume", "--last", script(say("From", " elsewhere"))).returncode == 0
    chat.wait_for("^From elsewhere")
    chat.wait_until_idle()
    app = world.app()
    (thread,) = app.call("thread/loaded/list")["data"]
    app.call("thread/delete", threadId=thread)
    chat.wait_for("This thread was deleted")
    chat.submit("anybody there")
    chat.wait_for(rf"^error: Thread {thread[-8:]} has been deleted[\s\S]*^> anybody there")


def test_control_sequences_never_reach_the_terminal(world, terminal):
    title = "\x1b]0;taken\x07"
    app = world.app()
    (world.workspace / f"dir{title}").mkdir()
    thread = app.thread(cwd=f"dir{title}", **TRUSTED)
    app.call("thread/name/set", threadId=thread, name=f"[link=x]name{title}")
    chat = terminal("attach", thread, env={"NO_COLOR": "1"}, width=30)
    chat.wait_until_idle()
    app.turn(
        thread,
        call("exec_command", {"cmd": r"printf 'out\033]0;taken\007\033[2J\033c\302\2336n'"}),
        call("apply_patch", {"input": f"*** Begin Patch\n*** Add File: a{title}\n+{title}\n*** End Patch"}),
        call("update_plan", {"plan": [{"step": title, "status": "pending"}]}),
        say(
            "\x1b",
            "]0;taken\x07 [a](http://x/\x1b[2J) &#x202e; [red]b[/red]\n",
            f"```sh\n{title}\n```\nThe end",
            think=title,
        ),
    )
    chat.wait_for(r"\[red\]b\[/red\][\s\S]*^The end")
    chat.wait_until_idle()
    written = re.sub(r"\x1b\]0;[^\x00-\x1f]* · moorage\x1b\\", "", chat.written().decode())  # the chat's own title
    assert not re.search("\x1b[]c]|\x1b\\[2J|[\x07\x9b\u202e]", written)
    assert not re.search(r"\x1b\[(\d+;)*(3|4|9)\d[;m]", written)


def test_a_servers_form_is_filled_in(world, model, terminal):
    world.configure(one=fake_server())
    chat = terminal(
        "chat",
        "-a",
        "on-request",
        "--no-daemon",
        script(call("mcp__one__ask_quietly", {"question": "Who?"}), say("Form", " done")),
    )
    chat.wait_for(r"\) >")
    chat.press("Ada", "Enter")
    chat.wait_for("send this")
    chat.press("y", "Enter")
    chat.wait_for("^Form done")
    assert "Ada" in str(outputs(model.requests[-1])) and not (world.home / "daemon.json").exists()


def test_a_form_stays_open_when_its_terminal_is_closed_or_its_chat_is_ended(world, terminal):
    world.configure(one=fake_server())
    closed = terminal("chat", "-a", "on-request", script(call("mcp__one__ask_quietly", {"question": "Who?"})))
    closed.wait_for(r"\) >")
    closed.close()
    until(lambda: not world.processes("moorage chat"))
    ended = terminal("attach")
    ended.wait_for(r"\) >")
    next(each for each in world.processes("moorage attach") if each.name() != "sh").terminate()
    ended.wait_for(r"waits for an answer[\s\S]*exit 0")
    assert "waiting" in world.run("threads").stdout


def test_what_cannot_begin_says_why_and_lists_no_thread(world, terminal):
    unused = terminal()
    unused.wait_until_idle()
    unused.press("C-d")
    unused.wait_for("exit 0")
    terminal("attach").wait_for(r"This directory has no thread[\s\S]*exit 1")
    (world.home / "config.toml").write_text("")
    terminal().wait_for(r"No model is configured[\s\S]*moorage login[\s\S]*exit 1")
    assert world.run("threads", "--json").stdout == "[]\n"


def test_attach_shows_the_latest_items_and_takes_up_the_running_call(world, terminal):
    world.configure(one=fake_server())
    app = world.app()
    app.turn(thread := app.thread(**TRUSTED), say("Long ago."))
    slow = call("mcp__one__wait", {"path": str(world.root / "go")})
    app.begin_turn(thread, together(*[call("mcp__one__read")] * 64, slow), say("Finished."))
    until(lambda: app.all("item/started")[-1:] and app.all("item/started")[-1]["item"].get("tool") == "wait")
    chat = terminal("attach")
    chat.wait_for(r"has what came before[\s\S]*one\.wait[\s\S]*Esc interrupts")
    (world.root / "go").touch()
    chat.wait_for(r"^Finished\.")
    assert [chat.text().count(each) for each in ("one.read", "one.wait", "Long ago.")] == [59, 1, 0]
