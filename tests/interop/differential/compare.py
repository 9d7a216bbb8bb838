"""Plays a case directly and then through the pool, and fails at the first answer that differs.

    python -m interop.differential.compare CASE FOLDER [MOORAGE]

It runs only in a new network namespace, whose loopback it brings up.
"""

import difflib
import fcntl
import json
import re
import socket
import struct
import sys
from contextlib import closing
from pathlib import Path

import harness
from interop.differential.cases import CASES
from interop.differential.desks import Direct, Hub, Peer, Threads, answer
from interop.differential.remote import Remote

from moorage.testing import ScriptedModel

RESTARTED = "MCP server 'real' has been restarted"
SIOCGIFFLAGS, SIOCSIFFLAGS, IFF_UP = 0x8913, 0x8914, 1
IFREQ = struct.Struct("16sH22x")


class Client:
    """One of a case's two clients. Each method takes a step, and returns the text of its answer."""

    def __init__(self, name, peer, play):
        self.name, self.peer, self.play = name, peer, play

    def __call__(self, tool, /, *, shows="", fails=False, **arguments):
        return self.play.step(f"{self.name} {tool} {arguments}", answer(self.peer.use, tool, arguments), shows, fails)

    def aside(self, tool, /, **arguments):
        """Makes a call whose answer depends on timing, and so is compared with no other."""
        return json.dumps(answer(self.peer.use, tool, arguments))

    def read(self, uri, *, shows, fails=False):
        return self.play.step(f"{self.name} reads {uri}", answer(self.peer.read, uri), shows, fails)


class Play:
    """One run of a case. The direct one gives the `answers` that are `expected` of the others."""

    def __init__(self, case, desk, remote, expected):
        self.case, self.desk, self.expected, self.answers = case, desk, expected, {}
        self.work, self.url = desk.world.workspace, remote.url
        self.expect_processes = desk.expect_processes
        self._steps, self._was_stopped = 0, False

    def run(self):
        for path, text in self.case.files.items():
            (self.work / path).write_text(text)
        peers = self.desk.connect([self.work / name for name in self.case.folders])
        clients = [Client(name, peer, self) for name, peer in zip("AB", peers, strict=True)]
        for client in clients:
            if isinstance(client.peer, Peer):
                self._hold(f"{client.name}'s tools", "tools/list", client.peer.tools())
        self.case.steps(*clients, self)
        return self.answers

    def idle(self, *, stops):
        """Lets the idle time pass. With `stops`, the pool has to stop the server."""
        self.desk.idle(stops=stops)
        self._was_stopped = stops

    def file(self, path, *, shows):
        """A step that looks at the disk."""
        file = self.work / path
        self.step(f"the file {path}", {"text": file.read_text() if file.exists() else "no file"}, shows, False)

    def step(self, label, result, shows, fails):
        self._steps += 1
        result = {key: value for key, value in result.items() if value not in (None, False)}
        is_told = "isError" in result and take_restart_note(result)
        self._hold(f"step {self._steps}", label, result)
        if fails and self.expected and self._was_stopped:
            assert is_told, f"{label} failed after a restart, and does not say so"
        text = json.dumps(result)
        assert shows in text and ("isError" in result) == fails, f"{label} should show {shows!r}, and gave {text}"
        return text

    def _hold(self, key, label, value):
        text = json.dumps(value, indent=1, sort_keys=True)
        for pattern in self.case.varies:
            text = re.sub(pattern, "…", text)
        self.answers[key] = lines = text.replace("\\n", "\n").splitlines()
        if self.expected:
            way = type(self.desk).__name__.lower()
            difference = "\n".join(difflib.unified_diff(self.expected[key], lines, "direct", way, lineterm=""))
            assert not difference, f"{key} differs: {label}\n{difference}"


def take_restart_note(failure):
    """Removes the one thing that the pool may add to a failure, and says whether it was there."""
    if "refused" in failure:
        failure["refused"], *note = failure["refused"].split(f"\n{RESTARTED}")
        return bool(note)
    blocks = failure["content"]
    failure["content"] = [block for block in blocks if not block.get("text", "").startswith(RESTARTED)]
    return failure["content"] != blocks


def bring_up_loopback():
    with socket.socket() as probe:
        for _, name in socket.if_nameindex():
            _, flags = IFREQ.unpack(fcntl.ioctl(probe, SIOCGIFFLAGS, IFREQ.pack(name.encode(), 0)))
            if flags & IFF_UP:
                sys.exit(f"{name} is up, so this is not a new network namespace. Run the suite with pytest.")
        fcntl.ioctl(probe, SIOCSIFFLAGS, IFREQ.pack(b"lo", IFF_UP))


def main(name, folder, moorage=harness.MOORAGE):
    bring_up_loopback()
    harness.MOORAGE, harness.PATIENCE = moorage, 120  # some of these servers are slow to start
    case, root, expected = CASES[name], Path(folder) / "desk", None
    with ScriptedModel() as model, Remote() as remote:
        line, env = case.server(work=root / "work", url=remote.url)
        for way in (Direct, Hub, Threads) if case.threads else (Direct, Hub):
            remote.comments.clear()
            with closing(way(root, model, line, env)) as desk:
                answers = Play(case, desk, remote, expected).run()
            expected = expected or answers
            root.rename(root.with_name(way.__name__.lower()))  # answers hold paths, so each way gets the same ones


if __name__ == "__main__":
    main(*sys.argv[1:])
