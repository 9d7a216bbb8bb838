"""What `.rules` files and stored rules do to the commands of a turn."""

import subprocess

import pytest
from fronts.test_approvals import OUT, always, asked_during, run
from harness import TRUSTED, outputs

from moorage.testing import call, script

FORBID = 'prefix_rule(["rm"], "forbidden", justification = "Use trash.")\n'


def write_rules(directory, text):
    (directory / "rules").mkdir(parents=True, exist_ok=True)
    (directory / "rules" / "team.rules").write_text(text)


def git(directory, *words):
    subprocess.run(["git", "-c", "user.name=a", "-c", "user.email=a@a", *words], cwd=directory, check=True)


def test_a_forbidden_command_never_runs_even_when_typed_under_full_access(world):
    write_rules(world.root / ".codex", FORBID)
    (kept := world.workspace / "kept").touch()
    app = world.app()
    app.turn(thread := app.thread(**TRUSTED), run("ls && env rm kept"), run("sh", yield_time_ms=0))
    session = int(app.call("thread/backgroundTerminals/list", threadId=thread)["data"][0]["processId"])
    typing = [
        call("write_stdin", {"session_id": session, "chars": each, "yield_time_ms": 0}) for each in ("r", "m kept\n")
    ]
    app.turn(thread, *typing)
    first, *_, last = outputs(world.model.requests[-1])
    assert "forbids `rm` (Use trash)" in first and first == last and kept.exists()
    refused = app.items("commandExecution")[-1]
    assert refused["status"] == "declined" and "m kept" in refused["command"]
    app.turn(app.thread(**TRUSTED, config={"ignore_rules": True}), run("rm kept"))
    assert not kept.exists()


def test_a_prompt_is_asked_each_time_and_its_command_stays_confined(world):
    write_rules(world.workspace / ".codex", 'prefix_rule(["touch"], "prompt")')
    write_rules(world.home, 'prefix_rule(["touch"])')
    app, step = world.app(), run(f"touch inside {world.outside}/made")
    asked = asked_during(app, app.thread(), step, step, reply={"decision": "acceptForSession"})
    assert [each["availableDecisions"] for each in asked] == [["accept", "decline", "cancel"]] * 2
    assert "asks about `touch`" in asked[0]["reason"]
    assert (world.workspace / "inside").exists() and not (world.outside / "made").exists()
    assert not asked_during(app, app.thread(**TRUSTED), step) and not (world.outside / "made").exists()


def test_only_the_users_own_allow_leaves_the_sandbox_and_never_in_a_review(world):
    write_rules(world.home, 'prefix_rule(["touch"])')
    write_rules(world.workspace / ".codex", 'prefix_rule(["mkdir"])')
    app, out = world.app(), world.outside
    thread = app.thread(approvalPolicy="never")
    app.turn(thread, run(f"touch {out}/a 2>&1 && ls"), run(f"mkdir {out}/b"), run(f"touch {out}/c; mkdir d"))
    target = {"type": "custom", "instructions": script(run(f"touch {out}/e"), run(f"touch {out}/f", **OUT))}
    app.end_of(app.call("review/start", threadId=thread, target=target)["turn"]["id"])
    assert len(outputs(world.model.requests[-1])) == 2 and [path.name for path in out.iterdir()] == ["a"]


@pytest.mark.parametrize("is_broken_at_first", [True, False])
def test_a_file_that_cannot_be_loaded_gives_the_strictest_policies(world, is_broken_at_first):
    broken = FORBID + "prefix_rule("
    write_rules(world.home, broken if is_broken_at_first else FORBID)
    app = world.app()
    started = app.call("thread/start", sandbox="danger-full-access")
    thread = started["thread"]["id"]
    if is_broken_at_first:
        assert (started["sandbox"]["type"], started["approvalPolicy"]) == ("readOnly", "untrusted")
        assert "team.rules cannot be loaded: line 2" in app.take("warning")["params"]["message"]
    write_rules(world.home, broken)
    assert len(asked_during(app, thread, run("touch made"))) == 1 and not (world.workspace / "made").exists()
    assert any("team.rules" in each["message"] for each in app.all("warning"))


def test_always_covers_a_list_and_reaches_worktrees_but_no_nested_repository(world):
    git(world.workspace, "init", "-q")
    git(world.workspace, "commit", "-qm", "first", "--allow-empty")
    git(world.workspace, "worktree", "add", "-q", tree := world.root / "tree")
    git(tree, "init", "-q", "nested")
    app, out = world.app(), world.outside
    (asked,) = asked_during(app, app.thread(), run(f"mkdir {out}/a && touch {out}/b", **OUT), reply=always("mkdir"))
    assert "rules for `mkdir` and `touch`" in asked["reason"]
    steps = [run(f"touch {out}/c 2>&1 | tail -1", **OUT), run(f"touch {out}/d", workdir="nested", **OUT)]
    (asked,) = asked_during(app, app.thread(cwd=str(tree)), *steps)
    assert asked["cwd"].endswith("nested") and {path.name for path in out.iterdir()} == {"a", "b", "c"}
    assert world.run("rules", "remove", "touch", cwd=tree).returncode == 0
