"""Several threads and a user edit one checkout, and one thread is undone.

The oracle merges nothing. A text file is a row of slots that lie far apart, and any other file is one value. Each
slot, mode and file knows who wrote it in which order, so what an undo must leave follows from who came last.
"""

import os
import shutil
import stat
import subprocess
import time
from collections import Counter
from random import Random

import pytest

from moorage.changes.record import Record
from moorage.changes.types import Actor
from moorage.domain.undo import UndoRequest
from moorage.host.undo import writer
from moorage.host.undo.reading import Reading
from moorage.tools.patch.record import Records

NAMES = [
    "a",
    "b c",
    "-rf",
    "é\n\t'\"\\",
    os.fsdecode(b"\xff\xfe"),
    "*",
    "d",
    "d/e",
    "d/f/g",
    "h/i",
    "h/j",
    "k",
    "l",
    "m/n",
]
SLOTS = 6
LINK = "link"
SEEDS = range(int(os.environ.get("UNDO_SEEDS", "12")))


def tree(top):
    """Each file's permissions and bytes, or a link's target."""
    found = {}
    for folder, folders, files in os.walk(top):
        folders[:] = [each for each in folders if each != ".git"]
        for path in (os.path.join(folder, each) for each in folders + files):
            if os.path.islink(path):
                found[os.path.relpath(path, top)] = LINK, os.readlink(path)
            elif os.path.isfile(path):
                with open(path, "rb") as file:
                    found[os.path.relpath(path, top)] = stat.S_IMODE(os.stat(path).st_mode), file.read()
    return found


def rendered(files):
    return {name: (mode, _bytes(body) if isinstance(body, tuple) else body) for name, (mode, body) in files.items()}


def _bytes(body):
    (end, last), *slots = body
    lines = [line for at, slot in enumerate(slots) for line in (*(b"kept %d %d" % (at, n) for n in range(4)), *slot)]
    return end.join(lines) + last


def put(top, old, new):
    for name in [each for each in old if old[each] != new.get(each)]:
        (top / name).unlink()
    for name, (mode, data) in new.items():
        if old.get(name) != (mode, data):
            shutil.rmtree(path := top / name, ignore_errors=True)  # only empty folders are left in it
            path.parent.mkdir(parents=True, exist_ok=True)
            if mode == LINK:
                path.symlink_to(data)
            else:
                path.write_bytes(data)
                path.chmod(mode)


def clashes(name, files):
    return any(f"{name}/".startswith(f"{other}/") or other.startswith(f"{name}/") for other in files)


class Story:
    def __init__(self, root, seed):
        self.random, self.top, self.outside = Random(seed), root / "work", root / "outside"
        for folder in (self.top, self.outside, root / "home"):
            folder.mkdir()
        for name in ("e", "i", "j"):
            (self.outside / name).write_text("not theirs")
        subprocess.run(["git", "init", "-q", self.top], check=True)
        self.record, self.records = Record(root / "home"), Records(root / "home" / "patches", b"secret", "test")
        self.files, self.steps, self._made = {}, [], 0
        for name in self.random.sample(NAMES, 9):
            if not clashes(name, self.files):
                self.files[name] = self._new_file()
        put(self.top, {}, rendered(self.files))

    def act(self, who):
        old, new, turn = self.files, dict(self.files), f"turn{len(self.steps)}"
        for _ in range(self.random.randint(1, 2)):
            self._edit(new)
        actor = Actor(who, turn)
        if who:
            self.record.begin(turn, actor, [str(self.top)], time.monotonic())
        put(self.top, rendered(old), rendered(new))
        if who:
            self.record.look(turn, actor, time.monotonic(), has_ended=True)
        self.files = new
        self.steps.append((who, turn, old, new))

    def reading(self, who):
        seqs = {turn: seq for seq, (its, turn, _, _) in enumerate(self.steps, 1) if its == who}
        return Reading(self.record, who, str(self.top), list(seqs), seqs, {}, False)

    def undo(self, who, request):
        reading = self.reading(who)
        plan, label, shown = reading.plan(request, reading.turns_from(request.from_turn) if request.from_turn else [])
        if shown.plan:
            plan.carry_out(self.record, who, label, self.records, 0o022, str(self.top), str(self.top))
        return shown

    def expected(self, who, first):
        """The files without those turns, leaving out each that someone has built on, and the names of those."""
        files, contested = dict(self.files), set()
        for _, _, old, new in reversed([step for step in self.steps if step[0] == who][first - 1 :]):
            for name in old.keys() | new.keys():
                before, after, now = old.get(name), new.get(name), files.get(name)
                if before != after and now != before:
                    try:
                        files[name] = _taken_back(before, after, now)
                    except LookupError:
                        contested.add(name)
            files = {name: file for name, file in files.items() if file}
        return files, contested | {name for name in files if clashes(name, files.keys() - {name})}

    def _edit(self, files):
        random, name = self.random, self.random.choice(NAMES)
        kind = random.choice(["slot"] * 8 + ["mode", "delete", "rename", "replace", "displace"])
        if name not in files:
            if kind == "displace":  # a file takes a folder's place, or a folder a file's
                for other in [each for each in files if clashes(name, [each])]:
                    del files[other]
            if not clashes(name, files):
                files[name] = self._new_file()
            return
        mode, body = files[name]
        if kind == "slot" and isinstance(body, tuple):
            at = random.randint(1, SLOTS)
            files[name] = mode, (*body[:at], self._slot(), *body[at + 1 :])
        elif kind == "mode" and mode != LINK:
            files[name] = mode ^ 0o100, body
        elif kind == "delete":
            del files[name]
        elif kind == "rename" and not clashes(target := random.choice(NAMES), files.keys() - {name}):
            files[target] = files.pop(name)
        else:
            files[name] = self._new_file()

    def _slot(self):
        self._made += 1
        return tuple(
            b"%s %d %d" % (self.random.choice((b"+", b"--", b"\xe9")), self._made, n)
            for n in range(self.random.randint(1, 3))
        )

    def _new_file(self):
        random, kind = self.random, self.random.random()
        if kind < 0.15:
            return LINK, random.choice((str(self.outside), "../outside/e", "nowhere"))
        mode, end = random.choice((0o644, 0o644, 0o755, 0o600)), random.choice((b"\n", b"\n", b"\r\n"))
        if kind < 0.3:
            return mode, random.choice((b"", b"\0" + random.randbytes(200)))
        return mode, ((end, random.choice((end, b""))), *(self._slot() for _ in range(SLOTS)))


def _taken_back(before, after, now):
    """Gives each part that a change wrote its old value. Raises LookupError if someone has written it since."""
    if now == after:
        return before
    if not (before and after and now) or LINK in (before[0], after[0], now[0]):
        raise LookupError
    mode, *bodies = _part(before[0], after[0], now[0]), before[1], after[1], now[1]
    if all(isinstance(each, tuple) for each in bodies) and len({each[0] for each in bodies}) == 1:
        return mode, tuple(map(_part, *bodies))
    return mode, _part(*bodies)


def _part(before, after, now):
    if before != after and now not in (before, after):
        raise LookupError
    return now if before == after else before


@pytest.fixture
def story(tmp_path, request):
    made = Story(tmp_path, request.param)
    yield made
    made.record.close()


@pytest.mark.parametrize("story", SEEDS, indirect=True)
def test_exactly_a_threads_changes_go_or_nothing_changes(story):
    for who in ["one", "two", *story.random.choices(["one", "one", "two", "three", None], k=7)]:
        story.act(who)
    now, outside = tree(story.top), tree(story.outside)
    for who, turns in Counter(step[0] for step in story.steps if step[0]).items():
        first = story.random.randint(1, turns)
        files, contested = story.expected(who, first)
        shown = story.undo(who, UndoRequest(from_turn=first))
        if shown.conflicts:
            assert contested and tree(story.top) == now
            continue
        is_clear = {*now, *files, *tree(story.top)} - contested
        assert _only(is_clear, tree(story.top)) == _only(is_clear, rendered(files))
        assert not story.undo(who, UndoRequest(from_turn=first)).files
        story.undo(who, UndoRequest(redo=True))
        assert tree(story.top) == now
    assert tree(story.outside) == outside


@pytest.mark.parametrize("story", SEEDS[: len(SEEDS) // 3], indirect=True)
def test_git_applies_the_diff_to_the_files_as_they_were(story):
    before = tree(story.top)
    for _ in range(6):
        story.act("one")
    after, patch = tree(story.top), "".join(each.diff for each in story.reading("one").diff(None, None, True).files)
    put(copy := story.outside / "copy", {}, before)
    subprocess.run(["git", "init", "-q", copy], check=True)
    subprocess.run(["git", "apply", "--whitespace=nowarn"], input=patch.encode(), cwd=copy, check=True)
    assert _as_git_sees(tree(copy)) == _as_git_sees(after)


def test_a_write_that_fails_halfway_puts_a_folder_back(tmp_path, monkeypatch):
    put(top := tmp_path / "work", {}, before := {"d/e": (0o644, b"1"), "f": (0o644, b"2"), "z": (0o644, b"3")})
    file, rename = writer.File(0o100644, b"new"), os.rename
    wanted = {"d": file, "d/e": None, "f": None, "f/g": file, "z": file}

    def failing(source, target, **folders):
        if target == "z" and source.endswith(".draft"):
            raise OSError(5, "Input/output error")
        rename(source, target, **folders)

    monkeypatch.setattr(os, "rename", failing)
    with pytest.raises(writer.WriteError, match="Input/output"):
        found = {name: writer.read(str(top), name) for name in wanted}
        writer.write(str(top), found, wanted, Records(tmp_path / "patches", b"secret", "test"), 0o022)
    assert tree(top) == before and sorted(os.listdir(top)) == ["d", "f", "z"]


def _only(names, files):
    return {name: file for name, file in files.items() if name in names}


def _as_git_sees(files):
    return {name: (mode if mode == LINK else mode & 0o100, data) for name, (mode, data) in files.items()}
