"""Pressing Tab in a real shell, and seeing which words the command then gets."""

import os
import select
import shlex
import sys
from contextlib import contextmanager
from pathlib import Path
from subprocess import Popen

from harness import MOORAGE, PATIENCE

from moorage.testing import fake_server

AWKWARD = "odd $(touch ran) `touch ran`; it's a:b!*"
_STARTS = {
    "bash": (["--norc", "--noprofile", "-i"], 'eval "$(moorage completion bash)"'),
    "zsh": (
        ["-f", "-i"],
        'unsetopt flowcontrol; autoload -Uz compinit; compinit -u -D; eval "$(moorage completion zsh)"',
    ),
    "fish": (["--no-config", "-i"], "moorage completion fish | source"),
}
# Completion reaches the real command. Any other use only shows its words.
_STAND_IN = """#!/bin/sh
case $1 in __complete|completion) exec {} "$@";; esac
printf 'got['; printf '%s|' "$@"; printf ']end\\n'
"""
_TAKES_TERMINAL = (
    "import fcntl, os, sys, termios; fcntl.ioctl(0, termios.TIOCSCTTY, 0); os.execvp(sys.argv[1], sys.argv[1:])"
)


def furnish(world):
    """Gives what to type, and the words that it should become."""
    world.configure("profiles.careful = {}", **{"tickets": fake_server(), AWKWARD: fake_server()})
    (world.workspace / "my schema.json").touch()
    (world.workspace / "my sources").mkdir()
    return {
        "thr\texp\tx": ["threads", "export", "x"],
        "-p ca\texec --sandbox=re\t--output-schema my\\ sc\t": [
            *("-p", "careful", "exec", "--sandbox=read-only", "--output-schema", "my schema.json")
        ],
        "mcp logs od\t--fol\t": ["mcp", "logs", AWKWARD, "--follow"],
        "hub 'od\t": ["hub", AWKWARD],
    }


@contextmanager
def shell_in(world, shell):
    """Gives a way to type the rest of a line after `moorage`."""
    flags, setup = _STARTS[Path(shell).name]
    (stand_in := world.outside / "moorage").write_text(_STAND_IN.format(shlex.quote(MOORAGE)))
    stand_in.chmod(0o755)
    ours, theirs = os.openpty()

    def enter(line):
        os.write(ours, f"{line}\n".encode())
        shown = b""
        while b"]end" not in shown:
            assert select.select([ours], [], [], PATIENCE)[0], shown
            shown += (more := os.read(ours, 4096))
            if b"\x1b[0c" in more:  # fish waits to be told what the terminal is
                os.write(ours, b"\x1b[?62c")
        return shown.decode().rpartition("got[")[2].partition("]end")[0].split("|")[:-1]

    env = world.env | {"PATH": f"{world.outside}:{world.env['PATH']}", "TERM": "dumb", "INPUTRC": os.devnull}
    command = [sys.executable, "-IS", "-c", _TAKES_TERMINAL, shell, *flags]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with open(ours), open(theirs), Popen(command, cwd=world.workspace, env=env, start_new_session=True, **pipes) as it:
        try:
            enter(f"{setup}; moorage ready")
            yield lambda rest: enter(f"moorage {rest}")
        finally:
            it.kill()
