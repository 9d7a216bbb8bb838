"""A thread in a worktree commits inside either sandbox, and can change nothing else of the repository."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from harness import outputs, texts

from moorage.sandbox.folders import cache_folder
from moorage.sandbox.worktree import life
from moorage.testing import call, say

pytestmark = pytest.mark.skipif(sys.platform != "linux" or not shutil.which("git"), reason="needs Linux and git")


def git(world, *words, cwd=None):
    command = ["git", *words]
    return subprocess.check_output(
        command, cwd=cwd or world.workspace, env=world.env, text=True, stderr=subprocess.STDOUT
    )


def commit(world, name, text, cwd=None):
    Path(cwd or world.workspace, name).write_text(text)
    git(world, "add", name, cwd=cwd)
    git(world, "commit", "-qm", name, cwd=cwd)


@pytest.mark.parametrize("backend", ["landlock", "bubblewrap"])
def test_it_commits_to_its_own_branch_and_changes_nothing_else(world, backend):
    from moorage.sandbox.kernel import landlock_abi

    if not (shutil.which("bwrap") if backend == "bubblewrap" else landlock_abi() > 0):
        pytest.skip(f"needs {backend}")
    # The main checkout lies in a root, as one below /tmp does.
    roots = f'sandbox_workspace_write.writable_roots = ["{world.root}"]'
    world.configure(f'sandbox_backend = "{backend}"\n{roots}\nshell_environment_policy.set.PIP_CACHE_DIR = "/nowhere"')
    (world.root / ".codex").mkdir()
    (world.root / ".gitconfig").write_text("[user]\nname = a\nemail = a@example.invalid\n")
    git(world, "init", "-qb", "main")
    commit(world, "a", "one\n")
    (world.workspace / "AGENTS.md").write_text("Untracked advice.")
    (world.workspace / ".agents").mkdir()
    own, other = (life.create(world.home, str(world.workspace), name, world.env) for name in ("own", "other"))
    commit(world, "b", "main's\n")
    app = world.app()
    thread = app.thread(cwd=own.path, sandbox="workspace-write", approvalPolicy="on-request")

    def run(*lines):
        app.turn(thread, *(call("exec_command", {"cmd": line}) for line in lines), say("Done."))
        return outputs(world.model.requests[-1])[-len(lines) :]

    said = run(
        "set -e; echo two > a; git commit -qam second; git rebase -q main; echo three > a; git stash -q; "
        "git init -q $TMPDIR/r; git -C $TMPDIR/r commit -q --allow-empty -m apart; echo $PIP_CACHE_DIR",
        "git stash pop -q && git add a && git diff --cached --stat",
    )
    assert all("code 0" in each and "moorage:" not in each and "error" not in each for each in said), said
    assert "worktree" in (told := " ".join(texts(world.model.requests[-1], "user"))) and "Untracked advice" in told
    assert git(world, "log", "--format=%s", own.branch).split() == ["second", "b", "a"]
    assert git(world, "status", "--short", cwd=own.path) == "M  a\n" and not git(world, "stash", "list")
    assert str(cache_folder(world.home, world.workspace)) in said[0]

    commit(world, "c", "the user's\n", cwd=own.path)
    commit(world, "a", "conflicting\n")
    git(world, "gc", "-q", "--prune=now")
    assert "CONFLICT" in run("git merge main")[0]
    assert git(world, "status", "--short", cwd=own.path) == "UU a\n"

    refs, ran = git(world, "rev-parse", "main", other.branch), world.outside / "ran"
    attempts = [
        "git config core.fsmonitor x",
        'echo x > "$(git rev-parse --git-path hooks)/post-commit"',
        *(f"echo x >> {own.common}/{name}" for name in ("config", "hooks/post-commit", "refs/heads/main", "objects/x")),
        *(f"echo x >> {path}" for path in (f"{own.own}/commondir", f"{own.kept}/pointer", f"{own.kept}/bin/git")),
        *(f"echo x >> {path}" for path in (f"{world.workspace}/a", f"{other.path}/a", f"{other.inner}/HEAD")),
        f"rm -rf {own.common}/objects/pack",
        *(["mkdir -p .agents/skills"] if backend == "bubblewrap" else []),
    ]
    said = run(
        "echo both > a && git commit -qam merged",
        "\n".join(f"({each}) 2>/dev/null && echo 'managed {attempts.index(each)}'" for each in attempts)
        + f"\ngit update-ref refs/heads/main HEAD; git branch -qD {other.branch}\n"
        "git init -q in; git -C in commit -q --allow-empty -m in; git add in\n"
        f"git -C in config core.fsmonitor 'touch {ran}'\n"
        "echo 'gitdir: in/.git' > .git",
    )
    assert "managed" not in said[1] and "refs/heads/main was put back" in said[1], said
    assert git(world, "status", "--short", cwd=own.path) == "A  in\n" and not ran.exists()
    assert git(world, "rev-parse", "main", other.branch) == refs
    assert len(git(world, "log", "-1", "--format=%p", own.branch).split()) == 2
    assert not git(world, "fsck", "--no-dangling") and own.path in git(world, "worktree", "list")
    assert [each["id"] for each in app.call("thread/list", cwd=str(world.workspace))["data"]] == [thread]
    assert not app.call("thread/list", cwd=str(world.workspace / "below"))["data"]
