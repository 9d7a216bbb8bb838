"""What a link's restrictions leave of diffs, worktrees and landing, and how a thread with a worktree is named."""

import json
import subprocess
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import pytest
from gateway_wire import Viewer

from moorage.domain.landing import MOST_LISTED
from moorage.testing import call, say, script


@pytest.fixture
def owner(world):
    """An unrestricted viewer, whose workspace is a repository."""
    world.configure('sandbox_mode = "danger-full-access"\napproval_policy = "never"')
    (world.root / ".gitconfig").write_text("[user]\nname = Ada\nemail = ada@example.org\n")
    for line in ("init -q -b main", "commit -q --allow-empty -m first"):
        subprocess.run(["git", *line.split()], cwd=world.workspace, env=world.env, check=True)
    return Viewer(world)


def linked(world, *options):
    url, code = world.run("web", "--no-open", *options).stdout.strip().split("/#code=")
    with closing(HTTPConnection(url.removeprefix("http://"))) as connection:
        connection.request("POST", "/page/token", json.dumps({"code": code}))
        token = json.load(connection.getresponse())["token"]
    return Viewer(world, **{"Authorization": "", "Sec-WebSocket-Protocol": f"moorage-v1, moorage-token.{token}"})


def test_a_links_profile_hides_denied_diffs_and_checks_every_landed_file(world, owner):
    thread = owner.create(worktree="work")
    owner.run(thread, call("exec_command", {"cmd": "echo hush | tee zé zz; echo open > a"}), say("Done."))
    rules = f'":workspace_roots"={{"zé"="deny"}}, "{world.workspace}/zz"="deny"'
    profile = f'permissions.careful={{extends=":workspace", filesystem={{{rules}}}}}'
    tab = linked(world, "-c", profile, "-c", "default_permissions=careful")
    assert len(owner.call("session.changes", session_id=thread)["files"]) == 3
    shown = tab.call("session.changes", session_id=thread)
    assert ([each["path"] for each in shown["files"]], len(shown["left_out"])) == (["a"], 2)
    assert "hush" not in json.dumps(tab.call("session.changes", session_id=thread, paths=["zz"])["files"])

    worktree = Path(owner.snapshot(thread)["info"]["worktree"]["path"])
    (worktree / "zé").unlink()
    for number in range(MOST_LISTED):
        (worktree / f"f{number}").touch()
    plan = owner.call("session.land", session_id=thread)["plan"]
    assert "write 'zz'" in tab.refusal("session.land", session_id=thread, plan=plan)["detail"]
    assert not (world.workspace / "a").exists()
    (worktree / "zz").unlink()
    landed = tab.call("session.land", session_id=thread, plan=tab.call("session.land", session_id=thread)["plan"])
    assert landed["commit"] and len([*world.workspace.glob("[af]*")]) == MOST_LISTED + 1


def test_a_read_only_link_neither_makes_nor_removes_a_worktree(world, owner):
    tab, cwd = linked(world, "-s", "read-only", "-c", "worktree=true"), str(world.workspace)
    assert tab.refusal("session.create", request_id="new", cwd=cwd, worktree=True)["reason"] == "permission_denied"
    assert not tab.call("permission.list", cwd=cwd)["defaults"]["worktree"]
    plain, thread = tab.create("plain", worktree=None), owner.create(worktree="work")
    assert "worktree" not in tab.snapshot(plain)["info"]
    for operation, payload in (("archive", {"archived": True}), ("delete", {})):
        assert "read-only" in tab.refusal("session.mutate", **owner.fenced(thread, operation, **payload))["detail"]
    assert not owner.snapshot(thread)["info"]["archived"]
    tab.mutate(plain, "delete")
    assert "has been deleted, or never existed" in tab.refusal("session.info", session_id=plain)["detail"]


def test_exec_resumes_a_thread_by_what_the_list_prints(world, owner):
    thread = owner.create(title="Gift Cards", worktree="work")
    owner.run(thread, say("Done."))
    for given in (thread[-8:], "gift cards", "work"):
        done = world.run("exec", "--json", "resume", given, script(say("Again.")))
        assert (done.returncode, json.loads(done.stdout.splitlines()[0])["thread_id"]) == (0, thread), done.stderr
    unknown = world.run("exec", "resume", "0123abcd", "Go on")
    assert unknown.returncode and "No thread has the id 0123abcd" in unknown.stderr
