"""Settling a patch whose writer stopped at any step. tests/faults/test_killed_patches.py kills real daemons."""

import itertools
import os
import shutil
from contextlib import contextmanager

import pytest

from moorage.domain.items import OUTCOME_UNKNOWN, PatchRun
from moorage.tools.patch import recovery
from moorage.tools.patch.format import PatchError, parse
from moorage.tools.patch.plan import plan
from moorage.tools.patch.record import Record, Records

PATCH = """*** Begin Patch
*** Delete File: gone
*** Update File: sub/kept
-old
+new
*** Add File: a/b/fresh
+hi
*** Update File: source
*** Move to: a/moved
*** Update File: last
-old
+new
*** End Patch"""
BEFORE = {"gone": "old\n", "sub": False, "sub/kept": "old\n", "source": "old\n", "last": "old\n"}
AFTER = {"sub": False, "sub/kept": "new\n", "last": "new\n", "a/b/fresh": "hi\n", "a/moved": "old\n"}
AFTER |= {"a": False, "a/b": False}
WRITES = ("rename", "link", "unlink", "mkdir", "rmdir", "pwrite", "fchmod")


class Killed(BaseException):
    pass


@contextmanager
def killed(when):
    """From the first write for which `when` holds, nothing more reaches the disk but half a line of a record."""
    dead = []

    def doomed(name, real):
        def write(*arguments, **keywords):
            if dead or when(name, arguments):
                if name == "pwrite" and not dead:
                    real(arguments[0], arguments[1][:70], arguments[2])
                dead.append(name)
                raise Killed
            return real(*arguments, **keywords)

        return write

    with pytest.MonkeyPatch.context() as patched:
        for name in WRITES:
            patched.setattr(os, name, doomed(name, getattr(os, name)))
        try:
            yield dead
        except Killed:
            assert dead


def after(count):
    calls = itertools.count()
    return lambda name, arguments: next(calls) >= count


def before_the_last_file(name, arguments):
    return name == "rename" and arguments[1] == "last"


def while_tidying(name, arguments):
    return name == "unlink"


class Scene:
    def __init__(self, root, is_copied=False):
        self.work = root.resolve() / "work"
        (self.work / "sub").mkdir(parents=True)
        for name in filter(BEFORE.get, BEFORE):
            (self.work / name).write_text("old\n")
        self.here, self.there = (Records(root / name, b"secret", "thread", is_copied) for name in ("here", "there"))
        self.plan = plan(parse(PATCH), str(self.work), lambda path: True)

    def apply(self, when):
        with killed(when) as dead:
            self.plan.apply(records=self.here)
        return bool(dead)

    def outcome(self, records=None):
        item = PatchRun(id="call", name="apply_patch", arguments="{}", changes=self.plan.changes)
        return recovery.outcome(records or self.here, item, self.plan.trace)

    def sweep(self):
        for path in self.here.directory.glob("*"):
            recovery.settle(self.here, path)

    def tree(self):
        return {str(each.relative_to(self.work)): each.is_file() and each.read_text() for each in self.work.rglob("*")}

    def spare(self, pattern):
        (found,) = self.work.glob(pattern)
        return found


@pytest.fixture(autouse=True)
def _no_flushing(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


@pytest.mark.parametrize("variant", ["plain", "no hard links", "another node"])
def test_kills_at_any_step_of_the_patch_and_of_its_recovery_leave_all_or_nothing(tmp_path, monkeypatch, variant):
    def refuse(*arguments, **keywords):
        raise PermissionError

    if variant == "no hard links":
        monkeypatch.setattr(os, "link", refuse)
    statuses = []
    for count in itertools.count():
        scene = Scene(tmp_path / str(count), is_copied=variant == "another node")
        was_killed = scene.apply(after(count))
        for again in itertools.count():
            with killed(after(again)) as dead:
                outcome = scene.outcome(scene.there if variant == "another node" else scene.here)
            if not dead:
                break
        assert scene.tree() == (AFTER if outcome.status == "completed" else BEFORE), count
        assert outcome.output.startswith("Success" if outcome.status == "completed" else "The patch was not applied")
        assert "left alone" not in outcome.output and "still has" not in outcome.output
        scene.sweep()  # the first node is back
        assert scene.tree() == (AFTER if outcome.status == "completed" else BEFORE)
        statuses.append(outcome.status)
        if not was_killed:
            break
    assert statuses == sorted(statuses, reverse=True) and min(map(statuses.count, ("failed", "completed"))) > 10


@pytest.mark.parametrize("when", [before_the_last_file, while_tidying])
@pytest.mark.parametrize("name", ["gone", "sub/kept", "a/b/fresh", "last"])
def test_a_file_that_has_changed_since_is_left_alone_and_named(tmp_path, when, name):
    (scene := Scene(tmp_path)).apply(when)
    (scene.work / name).write_text("mine\n")
    outcome = scene.outcome()
    parents = dict.fromkeys(("a", "a/b") if name == "a/b/fresh" else (), False)
    assert scene.tree() == (AFTER if when is while_tidying else BEFORE) | parents | {name: "mine\n"}
    assert outcome.output.endswith(f"left alone. Read them before you go on:\n  {name}")
    assert scene.outcome() == outcome


def test_a_file_that_was_deleted_or_written_anew_since_is_left_alone(tmp_path):
    (scene := Scene(tmp_path)).apply(before_the_last_file)
    (scene.work / "last").unlink()
    os.utime(scene.work / "a/b/fresh", (1, 1))
    assert scene.outcome().output.endswith("\n  a/b/fresh\n  last")
    assert not (scene.work / "last").exists() and (scene.work / "a/b/fresh").exists()


def test_a_moved_file_is_not_lost_when_its_old_path_is_in_use(tmp_path):
    (scene := Scene(tmp_path)).apply(before_the_last_file)
    (scene.work / "source").write_text("mine\n")
    assert "a/moved still has the patch, since source" in scene.outcome().output
    assert scene.tree() == BEFORE | {"source": "mine\n", "a": False, "a/moved": "old\n"}


def test_no_link_that_has_appeared_is_followed(tmp_path):
    (scene := Scene(tmp_path)).apply(before_the_last_file)
    outside = (scene.work / "sub").rename(tmp_path / "outside")
    (scene.work / "sub").symlink_to(outside)
    fresh = (scene.work / "a/b/fresh").rename(outside / "fresh")
    (scene.work / "a/b/fresh").symlink_to(fresh)
    there = {path: path.read_text() for path in outside.iterdir()}
    assert scene.outcome().output.endswith("\n  sub/kept\n  a/b/fresh")
    assert {path: path.read_text() for path in outside.iterdir()} == there


@pytest.mark.parametrize("is_link", [False, True])
def test_a_backup_that_was_tampered_with_is_not_put_in_place(tmp_path, is_link):
    (scene := Scene(tmp_path)).apply(before_the_last_file)
    (backup := scene.spare("sub/.moorage-*")).unlink()
    backup.symlink_to("../last") if is_link else backup.write_text("planted\n")
    assert "sub/kept still has the patch" in scene.outcome().output
    assert scene.tree() == BEFORE | {"sub/kept": "new\n"}


@pytest.mark.parametrize("harm", ["edited", "removed", "pipe"])
def test_a_node_with_no_sound_record_touches_nothing_and_the_first_then_only_tidies(tmp_path, harm):
    (scene := Scene(tmp_path, is_copied=True)).apply(before_the_last_file)
    text = (copy := scene.spare(".moorage-*.record")).read_text()
    copy.unlink()
    if harm == "edited":
        copy.write_text(text.replace("Success", "success"))
    elif harm == "pipe":
        os.mkfifo(copy)
    left = {name: text for name, text in scene.tree().items() if name != copy.name or harm == "pipe"}
    outcome = scene.outcome(scene.there)
    assert outcome.output.startswith(OUTCOME_UNKNOWN) and scene.tree() == left
    assert f"{scene.work}/gone" in outcome.output and f"{scene.work}/last" not in outcome.output
    scene.sweep()
    assert scene.tree() == AFTER | {"last": "old\n"}


def test_a_node_with_a_checkout_of_its_own_says_that_the_patch_is_not_there(tmp_path):
    scene = Scene(tmp_path, is_copied=True)
    shutil.copytree(scene.work, tmp_path / "checkout")
    scene.apply(before_the_last_file)
    shutil.rmtree(scene.work)
    (tmp_path / "checkout").rename(scene.work)
    assert scene.outcome(scene.there).output.startswith("The patch was not applied") and scene.tree() == BEFORE


def test_a_patch_that_a_frozen_node_holds_is_not_rolled_back_then_or_later(tmp_path, monkeypatch):
    monkeypatch.setattr(recovery, "_LOCK_SECONDS", 0.01)
    (scene := Scene(tmp_path, is_copied=True)).apply(before_the_last_file)
    with Record(scene.here, scene.plan.trace.token) as held:
        held.take_over(next(scene.here.directory.iterdir()), (), 0)
        assert "may still be writing" in scene.outcome(scene.there).output
    scene.sweep()
    assert scene.tree() == AFTER | {"last": "old\n"}


def test_a_patch_that_cannot_be_recorded_changes_nothing(tmp_path):
    (scene := Scene(tmp_path)).here.directory.touch()
    with pytest.raises(PatchError, match="cannot be recorded"):
        scene.plan.apply(records=scene.here)
    assert scene.tree() == BEFORE
