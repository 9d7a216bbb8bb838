"""A user whose threads change a repository by a command and are undone, and traps that kill the daemon meanwhile."""

import fcntl
import os
import subprocess
import time
from contextlib import ExitStack, suppress
from itertools import count

from chaos.app_users import Stdio
from chaos.evidence import UndoSeen
from chaos.patches import trap
from chaos.work import WITNESS
from moorage.testing import call, say, script

_NUMBERS = count(1)
_FOLDERS = 4
_FILES = ("changed", "deleted", "moved", "executable", "to-folder", "to-file/inner")
_COMMAND = (
    "ulimit -S -f unlimited; for each in [0-9]; do (cd $each; echo new > changed; echo new > added; "
    "mv moved arrived; chmod +x executable; ln -s changed link; rm -r deleted to-folder to-file; "
    "mkdir to-folder; echo new > to-folder/inner; echo new > to-file) done; touch done; sleep 0.05"
)


class Repository:
    """One thread's, which nothing else touches."""

    def __init__(self, workspace):
        self.top, self.thread = workspace / f"undo-{next(_NUMBERS)}", None
        self.folders = [self.top / str(number) for number in range(_FOLDERS)]
        for path in (folder / name for folder in self.folders for name in _FILES):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"old {path.name}\n")
        (self.top / WITNESS).symlink_to(workspace / WITNESS)
        subprocess.run(["git", "init", "-q", self.top], check=True)
        self.old, self.made = self.look(), None

    def look(self):
        """Each file with its mode and content. A temporary one would be among them."""
        paths = [each for folder in self.folders for each in folder.rglob("*") if not each.is_dir()]
        return frozenset(
            (str(it.relative_to(self.top)), it.lstat().st_mode, os.readlink(it) if it.is_symlink() else it.read_text())
            for it in paths
        )


class Undoer(Stdio):
    front = "undoer"
    pause = 0.3

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._repositories = []
        self.wanted = None
        """The pid to kill, and whether in "recording" or in "an undo"."""

    def converse(self, site):
        self.next_chat()
        repository = Repository(site.workspace)
        settings = {"cwd": str(repository.top), "sandbox": "danger-full-access", "approvalPolicy": "never"}
        repository.thread = self.link.call("thread/start", model="scripted", **settings)["thread"]["id"]
        self.opened(repository.thread)
        self._repositories.append(repository)
        self.link.forget()
        nonce = self.chat.next_input()
        prompt = script(call("exec_command", {"cmd": _COMMAND, "login": False}), say(f"Done with {nonce}."))
        turn = self.link.call("turn/start", threadId=repository.thread, input=[{"type": "text", "text": prompt}])[
            "turn"
        ]
        self.acknowledged(nonce)
        with ExitStack() as stack:
            if self.wanted and self.random.random() < 0.7:  # or else the scan before the command is hit
                deadline = time.monotonic() + 2
                while not (repository.top / "done").exists() and time.monotonic() < deadline:
                    time.sleep(0.005)
            self._arm(stack, "recording", site.home / "changes", fcntl.DN_MODIFY)
            if self.end_of(turn["id"]) != "completed":
                return
        repository.made = repository.look()
        with ExitStack() as stack:
            event = self.random.choice((fcntl.DN_CREATE, fcntl.DN_RENAME, fcntl.DN_DELETE))
            self._arm(stack, "an undo", self.random.choice(repository.folders), event)
            self._undo(repository)

    def testify(self, site):
        with self.connect(site) as self.link:
            self.greet()
            for repository in self._repositories:
                gaps = self.link.call("moorage/changes/diff", threadId=repository.thread)["leftOut"]
                left, made = repository.look(), repository.made or repository.look()
                self._undo(repository)
                undone = repository.look()
                self._carry_out(threadId=repository.thread, redo=True)
                seen = UndoSeen(repository.top.name, repository.old, made, left, undone, repository.look(), bool(gaps))
                self.evidence.undos.append(seen)

    def _arm(self, stack, moment, folder, event):
        if (wanted := self.wanted) and wanted[1] == moment:
            with suppress(ProcessLookupError, FileNotFoundError):
                stack.enter_context(trap(folder, wanted[0], event))

    def _undo(self, repository):
        """Names every file, since the changes of a command that a kill cut short are uncertain."""
        if files := self.link.call("moorage/changes/diff", threadId=repository.thread)["files"]:
            self._carry_out(threadId=repository.thread, paths=[each["path"] for each in files])

    def _carry_out(self, **request):
        if plan := self.link.call("moorage/changes/undo", **request)["plan"]:
            self.link.call("moorage/changes/undo", **request, plan=plan)
