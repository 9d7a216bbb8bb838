"""Planning and applying on a real file system."""

import errno
import itertools
import os

import pytest

from moorage.changes.types import Content, Write
from moorage.domain.items import FileChange
from moorage.tools.patch.format import PatchError, parse
from moorage.tools.patch.operations import MAX_FILE_BYTES
from moorage.tools.patch.plan import plan
from moorage.tools.patch.summary import TurnSummary

EDIT = "-old\n+new"
EVERYTHING = (
    f"*** Delete File: gone\n*** Update File: kept\n{EDIT}\n*** Add File: a/b/fresh\n+hi\n"
    "*** Update File: sub/inner\n*** Move to: a/moved"
)


@pytest.fixture
def root(tmp_path):
    root = tmp_path.resolve()
    for name in ("work/kept", "work/gone", "work/sub/inner", "outside/inner"):
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text("old\n")
    return root


def planned(root, body, may_read=lambda path: True):
    return plan(parse(f"*** Begin Patch\n{body}\n*** End Patch"), str(root / "work"), may_read)


def tree(root):
    return {str(path.relative_to(root)): path.is_file() and path.read_text() for path in root.rglob("*")}


def test_a_plan_says_what_applying_then_does(root):
    work, before = root / "work", tree(root)
    result = planned(root, EVERYTHING)
    assert tree(root) == before
    assert result.changes == (
        FileChange(f"{work}/gone", "delete", "old\n"),
        FileChange(f"{work}/kept", "update", "@@ -1 +1 @@\n-old\n+new\n"),
        FileChange(f"{work}/a/b/fresh", "add", "hi\n"),
        FileChange(f"{work}/sub/inner", "update", "", f"{work}/a/moved"),
    )
    assert result.apply() == "Success. Updated the following files:\nA a/b/fresh\nM kept\nM a/moved\nD gone\n"
    files = {"kept": "new\n", "a/b/fresh": "hi\n", "a/moved": "old\n"}
    assert tree(work) == {**files, "a": False, "a/b": False, "sub": False}
    assert set(result.targets) == {f"{root}/{name}" for name, _ in before.items() ^ tree(root).items()}


def test_the_model_is_told_of_a_file_that_is_replaced(root):
    told = planned(root, "*** Add File: kept\n+new\n*** Update File: sub/inner\n*** Move to: gone").apply()
    assert told.splitlines()[3:] == [
        f"{name} existed already, and all that it held (4 bytes) was replaced." for name in ("kept", "gone")
    ]


@pytest.mark.parametrize("hunk", ["-old\n+old", "-old  \n+old"])
def test_an_update_that_would_change_nothing_fails(root, hunk):
    with pytest.raises(PatchError, match="leave kept exactly as it is"):
        planned(root, f"*** Update File: kept\n{hunk}")


def test_modes_are_kept_and_new_ones_follow_the_given_umask(root):
    (root / "work/kept").chmod(0o751)
    (root / "work/sub/inner").chmod(0o604)
    planned(root, EVERYTHING).apply(umask=0o007)
    modes = [(root / "work" / name).stat().st_mode & 0o777 for name in ("kept", "a/moved", "a/b/fresh", "a/b", "a")]
    assert modes == [0o751, 0o604, 0o660, 0o770, 0o770]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_the_owner_is_kept(root):
    os.chown(root / "work/kept", 1234, 5678)
    planned(root, EVERYTHING).apply()
    status = (root / "work/kept").stat()
    assert (status.st_uid, status.st_gid) == (1234, 5678)


@pytest.mark.skipif(os.geteuid() == 0, reason="root may write any file")
def test_a_read_only_file_is_refused(root):
    (root / "work/kept").chmod(0o444)
    with pytest.raises(PatchError, match="kept is read-only"):
        planned(root, EVERYTHING)


@pytest.mark.parametrize("call", ["rename", "fsync", "mkdir"])
@pytest.mark.parametrize("hard_links", [True, False])
def test_a_failure_at_any_point_leaves_nothing_behind(root, monkeypatch, call, hard_links):
    before, real, descriptors = tree(root), getattr(os, call), len(os.listdir("/dev/fd"))

    def fail(*args, **keywords):
        raise OSError(errno.ENOSPC, "No space left")

    if not hard_links:
        monkeypatch.setattr(os, "link", fail)
    for good in itertools.count():
        outcomes = iter([real] * good + [fail])
        monkeypatch.setattr(os, call, lambda *args, _left=outcomes, **keywords: next(_left, real)(*args, **keywords))
        try:
            planned(root, EVERYTHING).apply()
            break
        except PatchError as error:
            assert "No space left" in str(error) and tree(root) == before
    assert good >= 2 and len(os.listdir("/dev/fd")) == descriptors


@pytest.mark.parametrize("name", ["kept", "gone", "a/moved"])
def test_a_change_since_planning_stops_everything(root, name):
    result = planned(root, EVERYTHING)
    (root / "work" / name).parent.mkdir(exist_ok=True)
    (root / "work" / name).write_text("own\n")
    before = tree(root)
    with pytest.raises(PatchError, match=f"{name} changed"):
        result.apply()
    assert tree(root) == before


def test_targets_are_real_paths(root):
    (root / "work/door").symlink_to("../outside")
    (root / "work/dangling").symlink_to("../outside/new/file")
    result = planned(root, "*** Add File: door/../up\n+x\n*** Add File: dangling\n+y")
    assert set(result.targets) == {f"{root}/up", f"{root}/outside/new", f"{root}/outside/new/file"}
    result.apply()
    assert (root / "work/dangling").is_symlink() and (root / "outside/new/file").read_text() == "y\n"


def test_an_update_follows_a_link_and_a_deletion_does_not(root):
    link = root / "work/link"
    link.symlink_to("kept")
    planned(root, f"*** Update File: link\n{EDIT}").apply()
    assert link.is_symlink()
    removal = planned(root, "*** Delete File: link")
    removal.apply()
    assert removal.targets == (str(link),) and not link.is_symlink() and (root / "work/kept").read_text() == "new\n"


def test_a_hard_link_is_not_written_through(root):
    os.link(root / "outside/inner", root / "work/twin")
    planned(root, f"*** Update File: twin\n{EDIT}").apply()
    assert [(root / name).read_text() for name in ("work/twin", "outside/inner")] == ["new\n", "old\n"]


@pytest.mark.parametrize("moment", ["reading", "writing"])
def test_a_directory_swapped_for_a_link_is_not_followed(root, monkeypatch, moment):
    body = f"*** Update File: sub/inner\n{EDIT}"
    result = planned(root, body)
    (root / "work/sub").rename(root / "work/aside")
    (root / "work/sub").symlink_to("../outside")
    # The swap comes just after the path was resolved.
    monkeypatch.setattr(os.path, "realpath", lambda path, **keywords: path)
    with pytest.raises(PatchError, match="swapped for a link"):
        planned(root, body) if moment == "reading" else result.apply()
    assert tree(root / "outside") == {"inner": "old\n"}


@pytest.mark.parametrize(
    "body",
    ["*** Delete File: {}", "*** Add File: {}", "*** Update File: {}\n-x", "*** Update File: kept\n*** Move to: {}"],
)
def test_a_hidden_file_is_refused_alike_whether_or_not_it_exists(root, body):
    (root / "work/door").symlink_to("../outside")
    (root / "outside/back").symlink_to("../work/gone")
    messages = set()
    for name in ("door/inner", "door/absent", "door/back", "../outside/inner/below"):
        with pytest.raises(PatchError, match="does not let you read") as caught:
            planned(root, body.format(name), lambda path: not path.startswith(f"{root}/outside"))
        messages.add(str(caught.value).replace(name, ""))
    assert len(messages) == 1


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("*** Add File: pipe", "pipe, socket or device"),
        ("*** Delete File: sub", "is a directory"),
        ("*** Delete File: absent", "no such file"),
        ("*** Add File: loop", "loop"),
        ("*** Add File: kept/below", "part of its path is a file"),
        ("*** Add File: n\n*** Add File: n/m", "both a file and a directory"),
        (f"*** Update File: link\n{EDIT}\n*** Delete File: sub/../kept", "twice"),
        ("*** Update File: link\n*** Move to: other", "symbolic link"),
        ("*** Update File: huge\n+x", "too large"),
    ],
)
def test_refusals(root, body, message):
    os.mkfifo(root / "work/pipe")
    (root / "work/loop").symlink_to("loop")
    (root / "work/link").symlink_to("kept")
    with open(root / "work/huge", "wb") as huge:
        huge.truncate(MAX_FILE_BYTES + 1)
    with pytest.raises(PatchError, match=message):
        planned(root, body)


def test_what_is_overwritten_is_shown(root):
    result = planned(root, "*** Add File: kept\n+x\n*** Update File: sub/inner\n*** Move to: gone")
    assert [(change.kind, change.diff) for change in result.changes] == [
        ("update", "@@ -1 +1 @@\n-old\n+x\n"),
        ("delete", "old\n"),
        ("update", ""),
    ]


def test_a_large_file_that_is_lost_is_shown_by_its_size(root):
    for name in "abcde":
        (root / "work" / name).write_bytes(b"x\n" * 500_000)
    (root / "work/kept").write_bytes(b"x\r\n" * 500_000)
    result = planned(root, "*** Add File: kept\n+y\n" + "\n".join(f"*** Delete File: {name}" for name in "abcde"))
    replaced, *shown, last = (change.diff for change in result.changes)
    assert replaced == "@@ -1 +1 @@\n-(not shown, 1,500,000 bytes)\n+y\r\n"
    assert [*map(len, shown), last] == [*[1_000_000] * 4, "(not shown, 1,000,000 bytes)"]


def test_a_turns_diff_notices_when_a_large_file_is_as_it_was(root):
    (root / "work/kept").write_bytes(b"old\n" + b"x\n" * 600_000)
    summary, diffs = TurnSummary(), []
    for edit in (EDIT, "-new\n+old"):
        (result := planned(root, f"*** Update File: kept\n{edit}")).apply()
        (step,) = result.steps
        before, after = (Content(step.before.mode, data) for data in (step.before.data, step.data))
        summary.add(Write(step.path, before, after), str(root / "work"))
        summary.settle([], str(root / "work"))
        diffs.append(summary.diff)
    assert diffs == ["diff --git a/kept b/kept\nBinary files a/kept and b/kept differ\n", ""]
