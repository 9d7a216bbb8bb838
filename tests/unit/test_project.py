"""Which directories make one project, and so share rules and trust."""

import subprocess

import pytest

from moorage.config.project import is_in_own_repository, project_names, project_root
from moorage.config.servers.repository import find_lists, record_of, standing
from moorage.config.servers.trust import Trusted, trusts_workspace, workspace_record


def git(directory, *words):
    settings = ["-c", "user.name=a", "-c", "user.email=a@a"]
    subprocess.run(["git", *settings, *words], cwd=directory, check=True, capture_output=True)


@pytest.fixture(scope="module")
def top(tmp_path_factory):
    """Has the repository `main` with its worktree `tree`, and `bare.git` with `one` and `two`."""
    top = tmp_path_factory.mktemp("projects").resolve()
    git(top, "init", "main")
    (top / "main" / ".mcp.json").write_text('{"mcpServers": {"a": {"command": "a"}}}')
    git(top / "main", "add", ".")
    git(top / "main", "commit", "-m", "first")
    git(top / "main", "worktree", "add", "../tree")
    git(top, "clone", "--bare", "main", "bare.git")
    git(top / "bare.git", "worktree", "add", "../one")
    git(top / "bare.git", "worktree", "add", "../two")
    return top


def test_a_worktree_belongs_to_its_repository(top):
    assert project_names(top / "tree" / "src") == (str(top / "main"), str(top / "tree"))
    assert project_names(top / "one")[0] == project_names(top / "two")[0] == str(top / "bare.git")


def test_a_copy_of_a_worktrees_pointer_joins_no_project(top, tmp_path):
    (tmp_path / ".git").write_bytes((top / "tree" / ".git").read_bytes())
    assert project_names(tmp_path)[0] == str(tmp_path)


@pytest.mark.parametrize("make", ["mkdir", "touch"])
def test_an_empty_dot_git_makes_no_project_and_hides_none(top, tmp_path, make):
    (inner := top / "main" / make).mkdir()
    for directory in (tmp_path, inner):
        getattr(directory / ".git", make)()
    assert (project_root(tmp_path / "work"), project_root(inner)) == (tmp_path / "work", top / "main")


@pytest.mark.parametrize("mark", [".git", "HEAD"])
def test_what_git_could_take_for_another_repository(tmp_path, mark):
    (tmp_path / "sub").mkdir()
    assert is_in_own_repository(tmp_path / "sub" / "a", tmp_path)
    (tmp_path / "sub" / mark).touch()
    assert not is_in_own_repository(tmp_path / "sub" / "a", tmp_path)


def test_trust_reaches_worktrees_and_older_records_hold(top):
    main, tree = str(top / "main"), str(top / "tree")
    assert trusts_workspace([workspace_record(main)], tree) and trusts_workspace([workspace_record(tree)], main)
    assert trusts_workspace([Trusted(tree, "", "workspace")], tree)
    assert not trusts_workspace([workspace_record(main)], str(top / "one"))
    trusted = [record_of(find_lists(main, [])[0][0])]
    assert standing(find_lists(tree, [])[0][0], trusted) == "trusted"
    (top / "tree" / ".mcp.json").write_text('{"mcpServers": {"a": {"command": "b"}}}')
    (changed,) = find_lists(tree, [])[0]
    assert (standing(changed, trusted), standing(changed, [*trusted, record_of(changed)])) == ("changed", "trusted")
