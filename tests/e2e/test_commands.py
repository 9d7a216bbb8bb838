"""`moorage exec` and `moorage ps`."""

import json
import os
import signal
import subprocess

import pytest
from harness import MODERN, outputs, until

from moorage.testing import call, fake_server, say, script


@pytest.mark.cold_start
@pytest.mark.parametrize("flags", [(), ("--no-daemon",)])
def test_exec_streams_the_answer_to_stdout_and_the_rest_to_stderr(world, flags):
    world.configure(one=fake_server())
    process = world.start("exec", *flags, script(call("mcp__one__read", {"a": 1}), say("be", "gun", hold="gate")))
    assert process.stdout.read(5) == b"begun"
    world.model.release("gate")
    out, err = process.communicate()
    assert (process.returncode, out) == (0, b"\n") and b'> one.read {"a": 1}' in err
    assert (world.home / "daemon.json").exists() != bool(flags)


def test_exec_takes_options_on_either_side_and_a_prompt_from_stdin(world):
    options = ("-c", "model=first", "-c", "instructions=Be kind.", "exec", "-m", "second", "-C", str(world.root))
    assert world.run(*options, stdin=script(say("ok")).encode("utf-16")).stdout == "ok\n"
    (request,) = world.model.requests
    assert (request["model"], request["instructions"]) == ("second", "Be kind.")
    (thread,) = world.app().call("thread/list")["data"]
    assert (thread["cwd"], thread["source"]) == (str(world.root), "exec")


@pytest.mark.parametrize("flags", [(), ("--no-daemon",)])
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_however_exec_ends_its_turn_is_interrupted(world, flags, ending):
    command = call("shell_command", {"command": "sleep $((100 + 15))"})
    process = world.start("exec", *flags, "-s", "danger-full-access", script(command), stdin=subprocess.DEVNULL)
    until(lambda: world.processes("sleep 115"))
    process.send_signal(ending)
    assert b"Traceback" not in process.communicate()[1] and process.returncode != 0
    until(lambda: not world.processes("sleep 115"))
    app = world.app()
    (thread,) = app.call("thread/list")["data"]
    until(lambda: app.history(thread["id"])[0]["status"] == "interrupted")


def test_exec_declines_questions(world):
    world.configure(one=fake_server())
    result = world.run("exec", script(call("mcp__one__ask", {"question": "Colour?"})))
    assert result.returncode == 0 and "declined a question of 'one': Colour?" in result.stderr
    assert '"decline"' in outputs(world.model.requests[-1])[0]


def test_exec_shows_control_characters_instead_of_obeying_them(world):
    assert world.run("exec", script(say("\x1b]0;title\x07\x9b2J\tok"))).stdout == "\\x1b]0;title\\x07\\x9b2J\tok\n"


def test_exec_fails_with_the_reason(world):
    failed, empty = world.run("exec", script(say("no", fail=[401]))), world.run("exec")
    assert (failed.returncode, failed.stdout) == (1, "") and "scripted failure 401" in failed.stderr
    assert empty.returncode == 1 and "no prompt" in empty.stderr
    assert "KEY=VALUE" in world.run("exec", "-c", "model", "hi").stderr


def test_with_no_model_exec_says_in_three_lines_how_to_set_one(world):
    (world.home / "config.toml").unlink()
    result = world.run("exec", "hello")
    assert result.returncode == 1 and len(result.stderr.splitlines()) == 3
    assert str(world.home / "config.toml") in result.stderr and "model = " in result.stderr


def test_ps_says_what_is_running_and_why(world):
    servers = {"one": fake_server(versions=MODERN), "lost": {"command": "no-such-program"}}
    world.configure(**servers, off={"command": "true", "enabled": False})
    app = world.app()
    threads = [app.thread(), app.thread()]
    pid = app.tool(threads[0])["pid"]
    lost, off, one = json.loads(world.run("ps", "--json").stdout)["servers"]
    assert (one["state"], one["pid"], one["holders"], one["sharing"]) == ("ready", pid, threads, "shared")
    assert one["memory_bytes"] > 1_000_000 and one["last_error"] is None
    assert lost["pid"] is None and "not found" in lost["last_error"] and off["state"] == "disabled"
    table = world.run("ps").stdout
    (row,) = (line.split() for line in table.splitlines() if line.startswith("one "))
    assert row[1:3] == ["ready", str(pid)] and row[5:7] == ["2", "shared"] and "Last error of lost" in table


def test_edits_apply_to_the_next_thread_and_codexs_file_is_only_read(world):
    codex = world.root / ".codex" / "config.toml"
    codex.parent.mkdir()
    world.configure(one=fake_server())
    (world.home / "config.toml").rename(codex)
    before = codex.read_bytes()
    app = world.app()
    earlier = app.thread()
    (world.home / "config.toml").write_text("modle = 'x'\n[mcp_servers.one.env]\nCOLOUR = 'teal'\n")
    assert [app.tool(thread, env=True)["env"].get("COLOUR") for thread in (earlier, app.thread())] == [None, "teal"]
    assert "Did you mean `model`?" in app.take("configWarning")["params"]["summary"]
    assert codex.read_bytes() == before and list(codex.parent.iterdir()) == [codex]


def test_exec_asks_at_a_terminal_and_declines_without_one(world):
    patch = "*** Begin Patch\n*** Add File: file\n+new \x1b[2J\n*** End Patch"
    prompt = script(call("apply_patch", {"input": patch}), call("exec_command", {"cmd": "touch made"}))
    assert world.run("exec", "-a", "untrusted", prompt).stderr.count("no terminal to ask on") == 2
    told = outputs(world.model.requests[-1])[-1]
    assert "there is no terminal on which to ask" in told and "another way" not in told
    assert not list(world.workspace.iterdir())

    ours, theirs = os.openpty()
    process, shown = world.start("exec", "-a", "untrusted", prompt, stdin=theirs, stderr=theirs), b""
    for count, typed in enumerate((b"what\n", b"y\n", b"n\n"), 1):
        while shown.count(b"cancel the turn > ") < count:
            shown += os.read(ours, 4096)
        os.write(ours, typed)
    assert process.wait() == 0 and [path.name for path in world.workspace.iterdir()] == ["file"]
    assert b"+new \\x1b[2J" in shown and b"touch made" in shown
    os.close(ours)
    os.close(theirs)
