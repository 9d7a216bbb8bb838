"""What the writer of git's data makes of an index, and of the names of objects."""

import shutil
import subprocess

import pytest

from moorage.sandbox.git import index, names
from moorage.tools.command.git import may_hide_failure


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
@pytest.mark.parametrize(("algorithm", "size"), [("sha1", 20), ("sha256", 32)])
def test_submodules_are_found_in_each_version_of_the_index(tmp_path, algorithm, size):
    def after(*words, given=""):
        env = {"HOME": str(tmp_path)}
        subprocess.run([shutil.which("git"), *words], cwd=tmp_path, env=env, input=given.encode(), check=True)
        return path.read_bytes() if (path := tmp_path / ".git/index").exists() else b""

    after("init", "-q", f"--object-format={algorithm}")
    entries = [("100644", "a/" + "long/" * 900 + "x"), ("160000", "a/sub"), ("100755", "a/sub2"), ("160000", "z")]
    plain = after("update-index", "--index-info", given="".join(f"{m} {'11' * size}\t{p}\n" for m, p in entries))
    for each in (plain, after("update-index", "--skip-worktree", "a/sub2"), after("update-index", "--index-version=4")):
        assert index.submodules(each, size) == {b"a/sub", b"z"}
    for each in (b"", plain[:100], after("update-index", "--split-index")):
        assert index.submodules(each, size) is None


def test_only_finished_objects_count_as_stored():
    for path in ("objects/ab/" + "c" * 38, "objects/pack/pack-1.pack", "lfs/objects/aa/aa/" + "a" * 64):
        assert names.is_stored(path.split("/"))
    for path in ("objects/ab/tmp_obj_abcdef", "objects/pack/tmp_pack_a", "objects/pack/pack-1.keep", "refs/ab/cd"):
        assert not names.is_stored(path.split("/"))


def test_a_hooks_error_in_a_commit_that_worked_is_no_failure():
    assert not may_hide_failure("git add -A && git commit -qm x", "Permission denied")
    assert not may_hide_failure("git commit -m x | tail", "Permission denied\n[main (root-commit) 1234abc] x")
    assert may_hide_failure("git commit -m x | tail", "Permission denied")
