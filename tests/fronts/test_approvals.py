"""What is asked about, and what each answer does."""

import json

import pytest
from harness import outputs, until

from moorage.testing import call, fake_server, say, together

COMMAND = "item/commandExecution/requestApproval"
PATCH = "item/fileChange/requestApproval"
TOOL = "mcpServer/elicitation/request"
UNMARKED = {"name": "send", "inputSchema": {"type": "object"}}
OUT = {"sandbox_permissions": "require_escalated", "justification": "It needs the network."}


def run(command, **more):
    return call("exec_command", {"cmd": command, **more})


def add(path):
    return call("apply_patch", {"input": f"*** Begin Patch\n*** Add File: {path}\n+new\n*** End Patch"})


def asked_during(app, thread, *steps, reply=None, **params):
    """Runs a turn, gives every question the same reply, and returns the questions."""
    turn, asked = app.begin_turn(thread, *steps, **params), []
    while True:
        message = app.next(lambda m: m.get("method") in (COMMAND, PATCH, TOOL, "turn/completed"))
        if message["method"] == "turn/completed":
            assert (message["params"]["turn"]["id"], message["params"]["turn"]["status"]) == (turn, "completed")
            return asked
        asked.append(message["params"])
        app.send(id=message["id"], result=reply or {"decision": "decline", "action": "decline"})


def always(*prefix):
    return {"decision": {"acceptWithExecpolicyAmendment": {"execpolicy_amendment": prefix}}}


@pytest.mark.parametrize(
    ("decision", "item", "turn"),
    [
        ("accept", "completed", "completed"),
        ("decline", "declined", "completed"),
        ("perhaps", "declined", "completed"),
        ("cancel", "declined", "interrupted"),
    ],
)
def test_a_command_waits_for_its_answer(world, decision, item, turn):
    app = world.app()
    thread = app.thread(approvalPolicy="untrusted")
    begun = app.begin_turn(thread, run("touch made"), say("done"))
    asked = app.take(COMMAND, threadId=thread, turnId=begun, cwd=str(world.workspace))
    app.take("thread/status/changed", status={"type": "active", "activeFlags": ["waitingOnApproval"]})
    assert "touch made" in asked["params"]["command"] and not (world.workspace / "made").exists()
    app.send(id=asked["id"], result={"decision": decision})
    assert app.end_of(begun)["status"] == turn
    assert [(each["id"], each["status"]) for each in app.items("commandExecution")] == [
        (asked["params"]["itemId"], item)
    ]
    assert (world.workspace / "made").exists() == (decision == "accept")


def test_untrusted_asks_about_all_but_plain_reads(world):
    app = world.app()
    thread = app.thread(approvalPolicy="untrusted", sandbox="danger-full-access")
    assert asked_during(app, thread, run("ls -la && pwd | wc -l")) == []
    steps = [run("echo hi > made"), run("cat $(touch made)"), run("git status", workdir=str(world.root)), add("made")]
    assert len(asked_during(app, thread, *steps)) == len(steps) and not (world.workspace / "made").exists()


def test_on_request_asks_only_to_leave_the_sandbox(world):
    app, outside = world.app(), world.outside / "made"
    thread = app.thread()
    assert asked_during(app, thread, run("touch inside"), add("patched"), run(f"touch {outside}")) == []
    assert {path.name for path in world.workspace.iterdir()} == {"inside", "patched"} and not outside.exists()
    assert "require_escalated" in outputs(world.model.requests[-1])[-1]
    (asked,) = asked_during(app, thread, run(f"touch {outside}", **OUT), reply={"decision": "accept"})
    assert asked["reason"] == "It needs the network. It would run outside the sandbox." and outside.exists()


def test_never_refuses_what_it_would_have_to_ask(world):
    world.configure(one=fake_server(extra_tools=[UNMARKED], log=world.log))
    app = world.app()
    steps = [run(f"touch {world.outside}/a", **OUT), add(world.outside / "b"), call("mcp__one__send")]
    assert asked_during(app, app.thread(approvalPolicy="never"), *steps) == []
    assert ["policy is never" in output for output in outputs(world.model.requests[-1])] == [True] * 3
    assert not list(world.outside.iterdir()) and not world.received("tools/call")


@pytest.mark.parametrize(
    ("policy", "questions"), [("on-request", 1), ("on-failure", 1), ("untrusted", 1), ("never", 0)]
)
def test_with_no_sandbox_nothing_runs_in_silence(world, policy, questions):
    app = world.app("-c", "sandbox_backend=none")
    assert len(asked_during(app, app.thread(approvalPolicy=policy), run("pwd"))) == questions
    assert app.items("commandExecution")[0]["status"] == "declined"
    assert "cannot be confined" in app.take("warning")["params"]["message"]


def test_an_approved_command_is_still_confined(world):
    app = world.app()
    thread = app.thread(approvalPolicy="untrusted")
    asked_during(app, thread, run(f"touch inside {world.outside}/made"), reply={"decision": "accept"})
    assert (world.workspace / "inside").exists() and not (world.outside / "made").exists()


def test_accepting_for_the_thread_covers_just_that_and_survives_a_restart(world):
    app = world.app()
    thread, other = app.thread(approvalPolicy="untrusted"), app.thread(approvalPolicy="untrusted")
    steps = [run("echo x >> log"), add("file")]
    assert len(asked_during(app, thread, *steps, reply={"decision": "acceptForSession"})) == 2
    world.run("daemon", "stop")
    assert asked_during(app, thread, *steps) == [] and (world.workspace / "log").read_text() == "x\nx\n"
    assert len(asked_during(app, thread, run("echo y >> log"), run("echo x >> log", **OUT), add("other"))) == 3
    assert len(asked_during(app, other, *steps)) == 2


def test_always_stores_a_prefix_for_the_project_until_it_is_removed(world):
    app = world.app()

    def questions(*steps, **options):
        return len(asked_during(app, app.thread(approvalPolicy="untrusted", **options), *steps))

    asked_during(app, app.thread(approvalPolicy="untrusted"), run("mkdir -p one"), reply=always("mkdir", "-p"))
    assert questions(run("mkdir -p two && mkdir -p three")) == 0 and (world.workspace / "three").is_dir()
    beyond = ["mkdir four", "mkdir -p a; touch b", "mkdir -p $(touch b)", "mkdir -p a > b"]
    assert questions(*map(run, beyond), run("mkdir -p a", **OUT), run("mkdir -p a", workdir="/")) == 6
    assert questions(run("mkdir -p a"), cwd=str(world.outside)) == 1

    (rule,) = json.loads(world.run("rules", "list", "--json").stdout)
    assert f"{rule['id']}  {world.workspace}  mkdir -p ..." in world.run("rules", "list").stdout
    assert "no rule 'zz'" in world.run("rules", "remove", "zz").stderr
    assert world.run("rules", "remove", rule["id"]).returncode == 0
    assert questions(run("mkdir -p five")) == 1


@pytest.mark.parametrize(
    ("approved", "covered", "beyond"),
    [("rm -f a", "rm -f a", "rm -f a b"), ("git", "git", "git stash"), ("tee a", "tee a b", "tee a -i b")],
)
def test_always_for_a_whole_line_does_not_cover_what_more_arguments_could_make_of_it(world, approved, covered, beyond):
    app = world.app()
    thread = app.thread(approvalPolicy="untrusted")
    (asked,) = asked_during(app, thread, run(approved), reply=always(*approved.split()))
    assert asked["proposedExecpolicyAmendment"] == approved.split()
    (again,) = asked_during(app, thread, run(covered), run(beyond))
    assert beyond in again["command"]


def test_one_answer_covers_the_calls_that_wait_beside_it(world):
    world.configure(one=fake_server() | {"default_tools_approval_mode": "prompt"})
    app, reply = world.app(), {"action": "accept", "_meta": {"persist": "session"}}
    assert len(asked_during(app, app.thread(), together(*[call("mcp__one__read")] * 3), reply=reply)) == 1
    assert [item["status"] for item in app.items("mcpToolCall")] == ["completed"] * 3


def test_a_rules_file_that_cannot_be_read_allows_nothing_and_is_kept(world):
    (world.home / "rules.json").write_text("[{oops")
    app = world.app()
    assert asked_during(app, app.thread(approvalPolicy="untrusted"), run("mkdir a"), reply=always("mkdir"))
    assert "rules.json" in app.take("warning")["params"]["message"] and (world.workspace / "a").exists()
    assert (world.home / "rules.json").read_text() == "[{oops" and world.run("rules", "list").returncode == 1


@pytest.mark.parametrize(
    ("settings", "policy", "expected"),
    [
        ({}, "on-request", ["send"]),
        ({}, "untrusted", ["write", "send"]),
        ({"default_tools_approval_mode": "writes"}, "on-request", ["write", "send"]),
        ({"default_tools_approval_mode": "approve"}, "untrusted", []),
        (
            {"default_tools_approval_mode": "prompt", "tools": {"write": {"approval_mode": "approve"}}},
            "on-request",
            ["read", "send"],
        ),
    ],
)
def test_which_mcp_tools_are_asked_about(world, settings, policy, expected):
    world.configure(one=fake_server(extra_tools=[UNMARKED], log=world.log) | settings)
    app, tools = world.app(), ["read", "write", "send"]
    asked = asked_during(app, app.thread(approvalPolicy=policy), *(call(f"mcp__one__{tool}") for tool in tools))
    assert [each["_meta"]["tool_name"] for each in asked] == expected
    assert [m["params"]["name"] for m in world.received("tools/call")] == [
        each for each in tools if each not in expected
    ]


@pytest.mark.parametrize(("persist", "questions"), [(None, [1, 1]), ("session", [0, 1]), ("always", [0, 0])])
def test_an_mcp_tool_can_be_accepted_once_for_the_thread_or_always(world, persist, questions):
    world.configure(one=fake_server(extra_tools=[UNMARKED]))
    app, step = world.app(), call("mcp__one__send")
    thread = app.thread()
    asked_during(app, thread, step, reply={"action": "accept", "_meta": {"persist": persist}})
    assert app.items("mcpToolCall")[0]["status"] == "completed"
    assert [len(asked_during(app, each, step)) for each in (thread, app.thread())] == questions


def test_a_late_client_is_asked_too_and_leaving_is_no_answer(world):
    first = world.app()
    thread = first.thread(sandbox="read-only")
    turn = first.begin_turn(thread, add("file"))
    asked = first.take(PATCH)
    first.process.kill()
    second = world.app()
    (change,) = second.call("thread/resume", threadId=thread)["thread"]["turns"][0]["items"][-1]["changes"]
    assert change == {"path": str(world.workspace / "file"), "kind": {"type": "add"}, "diff": "new\n"}
    assert second.take(PATCH) == asked
    second.send(id=asked["id"], result={"decision": "accept"})
    second.end_of(turn)
    assert (world.workspace / "file").read_text() == "new\n"


@pytest.mark.parametrize("ending", ["interrupt", "kill"])
def test_a_call_that_was_never_approved_is_known_not_to_have_run(world, ending):
    app = world.app()
    thread = app.thread(approvalPolicy="untrusted")
    turn = app.begin_turn(thread, run("touch made"))
    asked = app.take(COMMAND)
    world.kill_daemon() if ending == "kill" else app.call("turn/interrupt", threadId=thread, turnId=turn)
    app.take("serverRequest/resolved", requestId=asked["id"])
    app.send(id=asked["id"], result={"decision": "accept"})
    app.turn(thread, say("next"))
    assert outputs(world.model.requests[-1])[0].startswith("Not run") and not (world.workspace / "made").exists()


@pytest.mark.parametrize(("policy", "options"), [("untrusted", {}), ("on-request", OUT)])
def test_typing_into_an_approved_shell_is_asked_about_too(world, policy, options):
    app = world.app()
    thread = app.thread(approvalPolicy=policy)
    asked_during(app, thread, run("sh", yield_time_ms=0, **options), reply={"decision": "accept"})
    session = int(app.call("thread/backgroundTerminals/list", threadId=thread)["data"][0]["processId"])
    typing = call("write_stdin", {"session_id": session, "chars": "touch made; exit\n", "yield_time_ms": 30_000})
    (asked,) = asked_during(app, thread, typing)
    assert "touch made" in asked["command"] and not (world.workspace / "made").exists()
    asked_during(app, thread, typing, reply={"decision": "accept"})
    until((world.workspace / "made").exists)
