"""A thread whose work lands again and again, and a trap that kills the daemon in the middle of a landing."""

import fcntl
import json
import subprocess
from contextlib import suppress
from itertools import count

from harness import PATIENCE, is_alive

from chaos.patches import trap
from moorage.testing import say, script

_FOLDERS = ("0", "1", "2", "3")
_CREATE, _RENAME, _DELETE = fcntl.DN_CREATE, fcntl.DN_RENAME, fcntl.DN_DELETE
TRAPS = (
    *((folder, event) for folder in _FOLDERS[::3] for event in (_CREATE, _RENAME, _DELETE)),
    *((".git", event) for event in (_CREATE, _RENAME, _DELETE)),
    *((folder, event) for folder in (".git/refs/heads", ".git/refs/heads/moorage") for event in (_CREATE, _RENAME)),
)
"""Between them, these meet a landing as it saves the work, locks, drafts, swaps, moves the branch and tidies up."""


class Landings:
    """A repository of its own, in which the user has a staged, an unstaged and an untracked change."""

    def __init__(self, site):
        self._site, self._top, self._rounds = site, site.root / "project", count(1)
        self._thread = self._worktree = None
        self._top.mkdir()
        self._write(self._top, 0)
        for name in ("mine", "committed"):
            (self._top / name).write_text("first\n")
        for line in ("init -q -b main", "add -A", "commit -qm first"):
            self._git(*line.split())
        (self._top / "mine").write_text("staged\n")
        self._git("add", "mine")
        for name in ("mine", "untracked"):
            (self._top / name).write_text("unstaged\n")

    def strike(self, place, is_merge):
        """Gives whether the daemon was killed, and "before", "after" or else what the main checkout is like."""
        if not (self._thread or self._begin()):
            return False, "before"
        number = next(self._rounds)
        if is_merge:
            (self._top / "committed").write_text(f"{number}\n")
            self._git("commit", "-qm", "Meanwhile", "committed")
        self._write(self._worktree, number)
        before, work = self._state(), _files(self._worktree)
        was_killed = self._land_into(*place)
        found = self._state()
        self._site.run("threads", "land", self._thread, "--yes")
        after = self._state()
        status, _, files = after
        if (status, files, _files(self._worktree)) != (before[0], work, work):
            return was_killed, f"after a second try {after}"
        return was_killed, "before" if found == before else "after" if found == after else str(found)

    def _begin(self):
        arguments = ("exec", "--json", "--worktree=lands", "-C", str(self._top), script(say("Ready.")))
        with self._site.start(*arguments) as process:
            lines = process.communicate(timeout=2 * PATIENCE)[0].splitlines()
        if lines and (paths := list(self._site.home.glob("worktrees/project-*/lands"))):
            self._thread, self._worktree = json.loads(lines[0])["thread_id"], paths[0]
        return self._thread

    def _land_into(self, folder, event):
        self._site.run("daemon", "start")
        for pid in self._site.pids("daemon")[:1]:
            with suppress(ProcessLookupError), trap(self._top / folder, pid, event):
                self._site.run("threads", "land", self._thread, "--yes")
                return not is_alive(pid)
        return False

    def _write(self, top, number):
        """Changes, adds and deletes a file in each folder."""
        for folder in (top / name for name in _FOLDERS):
            folder.mkdir(exist_ok=True)
            (folder / f"only-{number - 1}").unlink(missing_ok=True)
            for name in ("changed", f"only-{number}"):
                (folder / name).write_text(f"{folder.name} {name} {number}\n")

    def _state(self):
        """The user's changes with any lock or draft that is left, the branch's files, and the landed files."""
        left = [str(each) for pattern in ("*.lock", "moorage-*") for each in (self._top / ".git").rglob(pattern)]
        changes = [self._git(*line.split()) for line in ("status -s", "diff", "diff --cached")]
        return (changes, left), self._git("rev-parse", "HEAD^{tree}"), _files(self._top)

    def _git(self, *arguments):
        command = ["git", "--no-optional-locks", "-c", "user.name=Ada", "-c", "user.email=ada@example.org", *arguments]
        return subprocess.check_output(command, cwd=self._top, env=self._site.env, text=True)


def _files(top):
    return {f"{name}/{each.name}": each.read_text() for name in _FOLDERS for each in (top / name).iterdir()}
