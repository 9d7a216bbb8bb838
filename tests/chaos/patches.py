"""Patches of many files, a user who has them applied, and a trap that kills the daemon in the middle of one."""

import fcntl
import os
import signal
from contextlib import ExitStack, contextmanager
from itertools import count

from chaos.app_users import Stdio
from chaos.evidence import PatchSeen
from moorage.testing import call, say, script

_NUMBERS = count(1)
_FOLDERS = 6


@contextmanager
def trap(path, pid, event):
    """Has the kernel kill the process at such an event in a folder."""
    with ExitStack() as stack:
        stack.callback(os.close, folder := os.open(path, os.O_RDONLY))
        fcntl.fcntl(folder, fcntl.F_SETOWN, pid)
        fcntl.fcntl(folder, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(folder, fcntl.F_NOTIFY, event)
        yield


class Patch:
    """It changes, adds, deletes and moves a file in each of its folders, which nothing else touches."""

    def __init__(self, workspace):
        self.name = f"patch-{next(_NUMBERS)}"
        self._top = workspace / self.name
        self.folders = [self._top / str(number) for number in range(_FOLDERS)]
        for folder in self.folders:
            folder.mkdir(parents=True)
        for path, content in self._files("changed", "deleted", "moved", content="old\n").items():
            (self._top / path).write_text(content)

    def text(self):
        hunk = "@@\n-old\n+new\n"
        steps = (
            f"*** Update File: {at}/changed\n{hunk}*** Add File: {at}/added\n+new\n*** Delete File: {at}/deleted\n"
            f"*** Update File: {at}/moved\n*** Move to: {at}/arrived\n{hunk}"
            for at in (f"{self.name}/{folder.name}" for folder in self.folders)
        )
        return f"*** Begin Patch\n{''.join(steps)}*** End Patch\n"

    def look(self):
        """Its state is "applied", "absent", or else a list of its files, among which a temporary one would be."""
        paths = (path for path in self._top.rglob("*") if path not in self.folders)
        found = {str(path.relative_to(self._top)): path.is_file() and path.read_text() for path in paths}
        if found == self._files("changed", "added", "arrived", content="new\n"):
            return PatchSeen(self.name, "applied")
        is_absent = found == self._files("changed", "deleted", "moved", content="old\n")
        return PatchSeen(self.name, "absent" if is_absent else str(found))

    def trapped(self, pid, random):
        """Has the kernel kill the process as soon as a file is made, renamed or deleted in one of the folders."""
        return trap(
            random.choice(self.folders), pid, random.choice((fcntl.DN_CREATE, fcntl.DN_RENAME, fcntl.DN_DELETE))
        )

    def _files(self, *names, content):
        return {f"{folder.name}/{name}": content for folder in self.folders for name in names}


class Patcher(Stdio):
    front = "patcher"
    pause = 0.3

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.patches, self._unseen = [], []
        self.upcoming = Patch(self._sites[0].workspace)
        """Its files are there, and it has not been sent."""

    def converse(self, site):
        self.open_thread()
        patch, self.upcoming = self.upcoming, Patch(site.workspace)
        self.patches.append(patch)
        self._unseen.append((self.chat.thread, patch))
        nonce = self.chat.next_input()
        prompt = script(call("apply_patch", {"input": patch.text()}), say(f"Done with {nonce}."))
        turn = self.link.call("turn/start", threadId=self.chat.thread, input=[{"type": "text", "text": prompt}])["turn"]
        self.acknowledged(nonce)
        if self.end_of(turn["id"]) == "completed":  # so the thread has been loaded since each of its patches
            self.evidence.patches += [each.look() for thread, each in self._unseen if thread == self.chat.thread]
            self._unseen.clear()

    def testify(self, site):
        self.evidence.patches += [each.look() for each in self.patches]
