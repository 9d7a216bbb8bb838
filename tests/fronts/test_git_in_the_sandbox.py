"""Git's data is opened to approved commands, which stay confined."""

import os
import shutil
import subprocess

import pytest
from harness import outputs, until

from moorage.testing import call, say

pytestmark = pytest.mark.skipif(not (shutil.which("bwrap") and shutil.which("git")), reason="needs bwrap and git")
ASK = "item/commandExecution/requestApproval"
OUT = {"sandbox_permissions": "require_escalated", "justification": "It commits."}


def git(world, *words, cwd=None):
    return subprocess.check_output(["git", *words], cwd=cwd or world.workspace, env=world.env, text=True)


@pytest.fixture(autouse=True)
def repository(world):
    (world.root / ".gitconfig").write_text("[user]\nname = a\nemail = a@example.invalid\n")
    git(world, "init", "-qb", "main")
    git(world, "commit", "-q", "--allow-empty", "-m", "first")


def run(line, **more):
    return call("exec_command", {"cmd": line, **more})


def asked_during(app, thread, *steps, decision="decline"):
    app.begin_turn(thread, *steps, say("Done."))
    asked = []
    while (message := app.next(lambda m: m.get("method") in (ASK, "turn/completed")))["method"] == ASK:
        asked.append(params := message["params"])
        always = {"acceptWithExecpolicyAmendment": {"execpolicy_amendment": params["proposedExecpolicyAmendment"]}}
        app.send(id=message["id"], result={"decision": always if decision == "always" else decision})
    return asked


def hook(world, script):
    (path := world.workspace / ".git/hooks/pre-commit").write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)


@pytest.mark.parametrize("decision", ["always", "acceptForSession"])
def test_one_answer_settles_git_with_or_without_escalation(world, decision):
    app = world.app()
    steps = [
        run("echo one > a && git add *", **OUT),
        run("git commit -m \"$(cat <<'EOF'\nsecond\n\nIts body.\nEOF\n)\" && git status --short"),
        run("git switch -c topic/x", **OUT),
        run("echo two > a; git stash && git stash pop && git -C . commit -am third"),
        run("git checkout main && git merge topic/x && git tag v1 && git reset --hard HEAD"),
    ]
    [question] = asked_during(app, app.thread(), *steps, decision=decision)
    assert "stays in the sandbox" in question["reason"]
    said = outputs(world.model.requests[-1])
    assert all("code 0" in each and "error" not in each and "warning" not in each for each in said), said
    assert git(world, "log", "--format=%s", "v1").split() == ["third", "second", "first"]
    assert not git(world, "status", "--short") and not list(world.workspace.glob(".git/**/*.lock"))
    app.turn(app.thread(approvalPolicy="never"), run("touch b; git add b"), say("Done."))
    assert git(world, "status", "--short") == ("A  b\n" if decision == "always" else "?? b\n")


def test_a_hook_stays_confined_and_changes_nothing_that_names_a_program(world):
    git(world, "worktree", "add", "-q", str(world.root / "other"))
    attempts = [
        f"touch {world.outside}/escaped",
        "git config core.fsmonitor x",
        *(f"echo x > .git/{name}" for name in ("config", "commondir", "config.worktree", "hooks/post-commit", "HEAD")),
        *(
            f"echo x > .git/{name}"
            for name in ("worktrees/other/commondir", "refs/../config", "objects/info/alternates")
        ),
        *(f"echo x > .git/ORIG_HEAD && mv .git/ORIG_HEAD .git/{name}" for name in ("config", "commondir", "HEAD")),
        "ln -s ../config .git/refs/link",
        "ln .git/config .git/refs/link",
        "mkdir .git/modules",
        "mkdir .git/rebase-merge",
        "rm .git/HEAD",
        "echo x >> .git/index",
        "echo x > .git/ORIG_HEAD && mv .git/ORIG_HEAD .git/index",
        "rm -f .git/objects/??/*",
        "git init -q in && env -u GIT_INDEX_FILE git -C in commit -q --allow-empty -m in && git add in",
        "mv .git/refs .git/lfs",
    ]
    hook(world, "\n".join(f"({each}) 2>/dev/null && echo 'could {each}'" for each in attempts) + "\necho hook ran")
    app = world.app()
    line = "rm -rf .git/objects 2>/dev/null; git commit -q --allow-empty -m second"
    asked_during(app, app.thread(), run(line, **OUT), decision="accept")
    said = outputs(world.model.requests[-1])[0]
    assert "hook ran\n" in said and "could" not in said and "as a submodule" in said, said
    assert git(world, "log", "--format=%s").split() == ["second", "first"]


def test_a_repository_in_the_place_of_a_tracked_file_is_not_committed(world):
    plant = "touch a; git add a; rm a; git init -q a; git -C a commit -q --allow-empty -m in"
    (world.workspace / "plant").write_text(plant)
    app = world.app()
    asked_during(app, app.thread(), run("git tag v1; sh plant; git commit -am second"), decision="accept")
    assert "as a submodule" in outputs(world.model.requests[-1])[0]
    assert git(world, "log", "--format=%s") == "first\n" and "160000" not in git(world, "ls-files", "-s")


def test_a_line_leaves_only_after_failing_inside_and_no_rule_covers_that(world):
    rule = f'[{{"project": "{world.workspace}", "prefix": ["git", "commit"], "unconfined": true}}]'
    (world.home / "rules.json").write_text(rule)
    hook(world, f"touch {world.outside}/made")
    app, step = world.app(), run("git commit --allow-empty -m second", **OUT)
    thread = app.thread()
    assert not asked_during(app, thread, step) and not (world.outside / "made").exists()
    assert "require_escalated" in outputs(world.model.requests[-1])[0]
    [question] = asked_during(app, thread, step, decision="accept")
    assert "outside the sandbox" in question["reason"] and not question["proposedExecpolicyAmendment"]
    assert (world.outside / "made").exists()


def test_a_background_job_keeps_working_but_loses_gits_data(world):
    line = "git tag early; (until [ -e go ]; do sleep 0.01; done; git tag late; touch over) >/dev/null 2>&1 &"
    app = world.app()
    asked_during(app, app.thread(), run(line), decision="accept")
    (world.workspace / "go").touch()
    until((world.workspace / "over").exists)
    assert git(world, "tag") == "early\n"


def test_a_worktree_commits_and_a_forged_pointer_opens_nothing(world):
    git(world, "worktree", "add", "-q", str(tree := world.root / "tree"))
    app, step = world.app(), run("date +%N > a && git add a && git commit -m more")
    assert len(asked_during(app, app.thread(cwd=str(tree)), step, decision="always")) == 1
    added = {"sandbox_workspace_write.writable_roots": [str(world.workspace / ".git")]}
    (world.home / "rules.json").unlink()
    assert not asked_during(app, app.thread(cwd=str(tree), config=added), step)
    shutil.copy(tree / ".git", world.outside / ".git")
    assert not asked_during(app, app.thread(cwd=str(world.outside)), step, decision="accept")
    assert not asked_during(app, app.thread(cwd=str(tree), sandbox="read-only"), step, decision="accept")
    assert git(world, "log", "--format=%s", cwd=tree).split() == ["more", "more", "first"]
    assert os.listdir(world.workspace) == [".git"]


def test_an_allow_in_a_rules_file_opens_git_and_keeps_it_confined(world):
    (world.home / "rules").mkdir()
    (world.home / "rules/own.rules").write_text('prefix_rule(["git", "commit"])')
    hook(world, f"touch {world.outside}/made; true")
    app = world.app()
    steps = run("git commit --allow-empty -m second"), run("git tag v1")
    app.turn(app.thread(approvalPolicy="never"), *steps, say("Done."))
    assert git(world, "log", "--format=%s").split() == ["second", "first"] and not git(world, "tag")
    assert not (world.outside / "made").exists() and "nobody can be asked" in outputs(world.model.requests[-1])[1]
