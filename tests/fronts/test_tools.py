"""The built-in tools, as the model uses them."""

import base64
import re

import pytest
from harness import TRUSTED, outputs, tool_names, until

from moorage.testing import call, fake_server, say, together

PNG = base64.b64decode("iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg==")
NO_KEYRING = {"PYTHON_KEYRING_BACKEND": "keyring.backends.fail.Keyring"}
LONG = {"yield_time_ms": 30_000}


def run(command, **more):
    return call("exec_command", {"cmd": command, **more})


def patch(*lines):
    return "\n".join(["*** Begin Patch", *lines, "*** End Patch"])


@pytest.fixture(params=["bubblewrap", "landlock"])
def confined(world, request):
    """A client whose threads are confined by each of the Linux sandboxes in turn."""
    app = world.app("-c", f"sandbox_backend={request.param}", "-a", "never", env={"OPENAI_API_KEY": "model-secret"})
    app.turn(app.thread(), run("true"))
    if app.items("commandExecution")[0]["status"] == "declined":
        pytest.skip(f"this machine has no working {request.param}")
    return app


def use(world, app, thread, *steps):
    before = len(outputs(world.model.requests[-1])) if app.history(thread) else 0
    app.turn(thread, *steps)
    return outputs(world.model.requests[-1])[before:]


def test_the_tools_come_in_a_fixed_order_and_can_be_turned_off(world):
    app = world.app()
    app.turn(app.thread(), say("hello"))
    assert tool_names(world.model.requests[-1]) == [
        "exec_command",
        "write_stdin",
        "apply_patch",
        "update_plan",
        "request_user_input",
        "view_image",
        "create_goal",
        "get_goal",
        "update_goal",
        "spawn_agent",
        "send_input",
        "wait_agent",
        "close_agent",
        "resume_agent",
    ]
    (output,) = use(
        world, app, app.thread(config={"builtin_tools": ["update_plan"]}), call("shell_command", {"command": "ls"})
    )
    assert "there are: update_plan" in output


def test_a_bug_is_read_reproduced_fixed_and_checked(world, confined):
    (world.workspace / "sum.sh").write_bytes(b"# adds\necho $(($1 - $2))")
    check = run('test "$(sh sum.sh 2 3)" = 5')
    fix = call(
        "apply_patch", {"input": patch("*** Update File: sum.sh", "@@", "-echo $(($1 - $2))", "+echo $(($1 + $2))")}
    )
    read, failing, fixed, passing = use(world, confined, confined.thread(), run("cat sum.sh"), check, fix, check)
    assert "# adds" in read and "code 1" in failing and "M sum.sh" in fixed and "code 0" in passing
    assert (world.workspace / "sum.sh").read_bytes() == b"# adds\necho $(($1 + $2))"


def test_a_confined_command_cannot_reach_the_daemon_or_a_key(world, confined):
    assert world.run("login", "openrouter", stdin=b"stored-secret", env=NO_KEYRING).returncode == 0
    assert "stored-secret" in (world.home / "credentials.json").read_text()
    thread = confined.thread(config={"sandbox_workspace_write.network_access": True})
    connect = (
        f"import socket; socket.socket(socket.AF_UNIX).connect('{world.home}/daemon.sock'); print('CONNEC' + 'TED')"
    )
    steps = [
        run(f"cat {world.home}/*.json; env; cat /proc/{confined.process.pid}/environ"),
        run(f'python3 -c "{connect}"'),
    ]
    steps += [run(f"echo 'model = \"x\"' >> {world.home}/config.toml; echo [] > {world.home}/rules.json")]
    steps += [call("apply_patch", {"input": patch(f"*** Update File: {world.home}/daemon.json", "-absent")})]
    seen = "".join(use(world, confined, thread, *steps))
    assert "PATH=" in seen
    for secret in (world.daemon()["token"], "stored-secret", "model-secret", "CONNECTED"):
        assert secret not in seen
    assert not (world.home / "rules.json").exists() and 'model = "x"' not in (world.home / "config.toml").read_text()


def test_cut_output_can_be_read_from_inside_the_sandbox(world, confined):
    thread = confined.thread(config={"tool_output_token_limit": 100})
    (cut,) = use(world, confined, thread, run("seq 100000"))
    path = re.search(r"moorage cut .* All of it is in (\S+)\]", cut)[1]
    assert "\n1\n2\n" in cut and cut.endswith("100000\n") and len(cut) < 800
    fork = confined.call("thread/fork", threadId=thread)["thread"]["id"]
    assert use(world, confined, fork, run(f"sed -n 50000p {path}"))[0].endswith("\n50000\n")


def test_a_terminal_session_lives_across_turns(world, confined):
    thread = confined.thread()
    script = "trap 'echo caught; exit 7' INT; stty size; touch ready; read name; echo hello $name; touch read; sleep 99"
    (started,) = use(world, confined, thread, run(script, tty=True, yield_time_ms=0))
    session = {"session_id": int(re.search(r"session ID (\d+)", started)[1])}
    until((world.workspace / "ready").exists)
    (typed,) = use(world, confined, thread, call("write_stdin", session | {"chars": "teal\n", "yield_time_ms": 0}))
    until(lambda: world.processes("sleep 99", start=True))
    ended, late = use(world, confined, thread, *[call("write_stdin", session | {"chars": "\x03", **LONG})] * 2)
    assert all(text in started + typed + ended for text in ("40 160\n", "hello teal\n", "caught\n", "code 7"))
    assert "has ended" in late


def test_input_is_closed_unless_the_model_means_to_come_back(world):
    app = world.app()
    thread = app.thread(**TRUSTED)
    closed, opened = use(world, app, thread, run("cat; test -t 0 || echo no terminal"), run("rev", yield_time_ms=0))
    assert "code 0" in closed and "no terminal" in closed
    session = int(re.search(r"session ID (\d+)", opened)[1])
    (ended,) = use(world, app, thread, call("write_stdin", {"session_id": session, "chars": "abc\n\x04", **LONG}))
    assert ended == "Process exited with code 0\nOutput:\ncba\n"


def test_output_streams_and_an_interrupt_ends_all_that_the_turn_started(world, confined):
    thread = confined.thread()
    confined.turn(thread, run("sleep 116", yield_time_ms=0))
    turn = confined.begin_turn(thread, run("sleep 117", yield_time_ms=0), run("echo live; setsid sleep 118", **LONG))
    confined.take("item/commandExecution/outputDelta", delta="live\n")
    confined.call("turn/interrupt", threadId=thread, turnId=turn)
    until(lambda: not world.processes("sleep 117") + world.processes("sleep 118"))
    assert world.processes("sleep 116")


def test_a_command_is_finished_when_its_shell_exits_and_a_timeout_ends_its_tree(world, confined):
    steps = [run("sleep 119 & echo left", **LONG), run("(setsid sleep 120 &); sleep 121", timeout_ms=300)]
    left, late = use(world, confined, confined.thread(), *steps)
    assert "code 0" in left and "timed out after 0.3 s" in late
    until(lambda: not world.processes("sleep 12"))


def test_calls_that_only_read_run_side_by_side_and_others_in_order(world):
    world.configure(one=fake_server(log=world.log))
    app, go = world.app(), world.root / "go"
    waits = [call("mcp__one__wait", {"path": str(go)})] * 2
    turn = app.begin_turn(app.thread(**TRUSTED), together(*waits, run("echo 1 > n"), run("cat n")))
    until(lambda: len(world.received("tools/call")) == 2)
    assert not (world.workspace / "n").exists()
    go.touch()
    app.end_of(turn)
    assert outputs(world.model.requests[-1])[-1].endswith("\n1\n")


def test_a_patch_in_a_heredoc_after_cd(world):
    (world.workspace / "sub dir").mkdir()
    app = world.app()
    heredoc = f"cd 'sub dir' && apply_patch <<'EOF'\n{patch('*** Add File: a', '+$HOME')}\nEOF"
    app.turn(app.thread(), call("shell_command", {"command": heredoc}))
    assert (world.workspace / "sub dir" / "a").read_text() == "$HOME\n"
    assert app.items("fileChange")[0]["status"] == "completed" and not app.items("commandExecution")


@pytest.mark.parametrize("path", ["link/made", "../{outside}/made", "dangling", ".git/hooks/made"])
def test_a_patch_obeys_the_policy_through_links_and_dots(world, path):
    (world.workspace / ".git").mkdir()
    (world.workspace / "link").symlink_to(world.outside)
    (world.workspace / "dangling").symlink_to(world.outside / "made")
    text = patch("*** Add File: inside", "+x", f"*** Add File: {path.format(outside=world.outside.name)}", "+x")
    app = world.app()
    (output,) = use(world, app, app.thread(approvalPolicy="never"), call("apply_patch", {"input": text}))
    assert "sandbox does not allow" in output and not (world.workspace / "inside").exists()
    assert not list(world.outside.iterdir()) and not list((world.workspace / ".git").iterdir())


def test_the_plan_reaches_the_client(world):
    app = world.app()
    steps = [{"step": "Look", "status": "completed"}, {"step": "Fix", "status": "in_progress"}]
    good, bad = use(world, app, app.thread(), *(call("update_plan", {"plan": plan}) for plan in (steps, [{"step": 1}])))
    assert [[step["status"] for step in each["plan"]] for each in app.all("turn/plan/updated")] == [
        ["completed", "inProgress"]
    ]
    assert good == "Plan updated" and "$.plan[0].step" in bad


def test_only_a_real_image_that_may_be_read_reaches_the_model(world):
    for path in (world.workspace / "dot.jpg", world.home / "hidden.png"):
        path.write_bytes(PNG)
    (world.workspace / "drawing.png").write_text("<svg/>")
    (world.workspace / "huge.png").write_bytes(PNG[:16] + (20_000).to_bytes(4) * 2 + PNG[24:])
    app = world.app()
    paths = ["dot.jpg", "drawing.png", "huge.png", "none.png", str(world.home / "hidden.png")]
    app.turn(app.thread(), *(call("view_image", {"path": path}) for path in paths))
    sent = str(world.model.requests[-1])
    assert sent.count("data:image") == 1 == sent.count(f"data:image/png;base64,{base64.b64encode(PNG).decode()}")
    assert all(words in sent for words in ("not a PNG", "smaller copy", "No such file", "sandbox does not allow"))


def test_the_shell_environment_policy_is_followed(world):
    world.configure('shell_environment_policy = { exclude = ["aws_*"], set = { MODE = "test" } }')
    app = world.app(env={"AWS_REGION": "far", "COLOUR": "teal"})
    (output,) = use(world, app, app.thread(**TRUSTED), run("echo [$AWS_REGION $COLOUR $MODE]"))
    assert "[ teal test]" in output


def test_a_link_does_not_get_a_hidden_file_to_the_model_as_instructions(world, confined):
    thread = confined.thread()
    use(world, confined, thread, run(f"ln -s {world.home}/daemon.json AGENTS.md"))
    confined.turn(thread, say("next"))
    assert (world.workspace / "AGENTS.md").is_symlink() and world.daemon()["token"] not in str(world.model.requests[-1])
    assert any("AGENTS.md cannot be read" in each["message"] for each in confined.all("warning"))


def test_ctrl_c_without_a_terminal_is_sigint(world, confined):
    thread = confined.thread()
    (started,) = use(world, confined, thread, run("trap 'exit 7' INT; sleep 98", yield_time_ms=0))
    until(lambda: world.processes("sleep 98", start=True))
    typing = {"session_id": int(re.search(r"session ID (\d+)", started)[1]), "chars": "\x03", **LONG}
    assert "code 7" in use(world, confined, thread, call("write_stdin", typing))[0]


def test_an_interrupted_patch_is_reported_as_it_really_ended(world):
    app = world.app()
    thread = app.thread()
    text = patch(*(line for number in range(900) for line in (f"*** Add File: {number}", "+x")))
    turn = app.begin_turn(thread, call("apply_patch", {"input": text}), say(hold="forever"))
    until(lambda: any(world.workspace.iterdir()))
    app.call("turn/interrupt", threadId=thread, turnId=turn)
    assert app.end_of(turn)["status"] == "interrupted"
    assert app.items("fileChange")[0]["status"] == "completed" and len(list(world.workspace.iterdir())) == 900


def test_a_patch_that_does_not_match_is_shown_as_failed(world):
    (world.workspace / "a").write_text("value = 1\n")
    app = world.app()
    heredoc = "apply_patch <<EOF\n" + patch("*** Update File: a", "-value = 2", "+value = 3") + "\nEOF"
    (output,) = use(world, app, app.thread(), run(f"bash -lc '{heredoc}'"))
    assert "value = 1" in output and app.items("fileChange")[0]["status"] == "failed"
