"""`moorage chat` in tmux, which wraps its rows anew when it is resized. The chat's other tests are in tests/e2e."""

import re
import shlex
import shutil
import subprocess

import pytest
from chat_terminal import Watching
from harness import MOORAGE, until
from interop.conftest import NODE_MODULES

from moorage.testing import say

TMUX = shutil.which("tmux", path=NODE_MODULES.parent / "conda/bin") or "tmux"


class Tmux(Watching):
    def __init__(self, world):
        self._tmux = [TMUX, "-u", "-S", "tmux.sock", "-f", "/dev/null"]
        self._options = {"env": world.env, "cwd": world.root, "capture_output": True, "text": True}
        self._written = world.root / "tmux.raw"
        command = f"read go; {shlex.quote(MOORAGE)}; exec cat"
        self.tmux("new-session", "-d", "-x", "100", "-y", "24", "-c", world.workspace, "sh", "-c", command)
        self.tmux("pipe-pane", f"cat > {shlex.quote(str(self._written))}")
        self.tmux("send-keys", "Enter")

    def tmux(self, *arguments):
        return subprocess.run([*self._tmux, *arguments], **self._options).stdout

    def text(self):
        return self.tmux("capture-pane", "-p", "-J", "-S", "-")

    def written(self):
        return self._written.read_bytes()


@pytest.fixture
def chat(world):
    yield (started := Tmux(world))
    started.tmux("kill-server")


def test_a_long_answer_is_drawn_once_whatever_becomes_of_the_window(world, model, chat):
    chat.wait_until_idle()
    lines = [f"- **item** number{n}.\n" for n in range(60)]
    tail = "".join(f"tail{n}. " for n in range(400))
    app = world.app()
    (thread,) = app.call("thread/loaded/list")["data"]
    app.begin_turn(thread, say("# Title\n\n```python\nx = [1]\n```\n", *lines, tail, hold="rest"))
    chat.wait_for(r"^tail0\.[\s\S]*tail399")
    until(lambda: b"tail399" in chat.written())  # the copy lags behind the screen
    # tmux holds back the second of two quick sizes, so the chat wakes to a width that the window has left.
    (process,) = (each for each in world.processes(MOORAGE) if each.cmdline()[1:] == [MOORAGE])
    drawn = len(chat.written())
    process.suspend()
    chat.tmux("resize-window", "-x", "40")
    chat.tmux("resize-window", "-x", "110")
    process.resume()
    until(lambda: b"tail399" in chat.written()[drawn:])
    for width in ("50", "120", "35"):
        drawn = len(chat.written())
        chat.tmux("resize-window", "-x", width)
        until(lambda: b"tail399" in chat.written()[drawn:])  # noqa: B023
    model.release("rest")
    chat.wait_until_idle()
    shown = chat.text().partition("\nTitle")[2]
    assert re.findall(r"• item number(\d+)", shown) == [str(n) for n in range(60)]
    assert re.findall(r"tail(\d+)", shown) == [str(n) for n in range(400)]
    assert "x = [1]" in shown and "Working" not in shown
    assert b"\x1b[?1049h" not in chat.written()
