"""Ending the children of a keeper that was killed. Each keeper lists its children in a file that it keeps locked."""

import fcntl
import os
import signal
import time
from contextlib import suppress
from pathlib import Path

from moorage.process import tree

PREFIX = "keeper-"
_LOCKING_SECONDS = 3600


def sweep(directory: Path) -> bool:
    """Kills what dead keepers have left behind, and returns whether a keeper is still at work in the directory."""
    is_kept = False
    for path in directory.glob(f"{PREFIX}*"):
        with suppress(OSError, ValueError), path.open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                is_kept = True
                continue
            lines = file.read().splitlines()
            if not lines:
                _kill(tree.first_mark(path.name), [])
                if time.time() - path.stat().st_mtime < _LOCKING_SECONDS:
                    continue  # its keeper may be about to lock it
            elif lines[0] == tree.pid_space() and lines[1:] and lines[1].isdigit():
                _kill(int(lines[1]), [line.split() for line in lines[2:]])
            path.unlink()
    return is_kept


def _kill(first_mark: int, entries: list[list[str]]) -> None:
    # The start time shows that the pid has not gone to a stranger since.
    roots = {
        int(entry[0])
        for entry in entries
        if len(entry) == 2 and all(map(str.isdigit, entry)) and tree.start_time(int(entry[0])) == int(entry[1])
    }
    marks, struck = range(first_mark, first_mark + tree.MARKS_PER_KEEPER), {os.getpid()}
    while found := tree.with_descendants(roots | tree.marked(marks)) - struck:  # one may fork before it is struck
        tree.send_signal(found, signal.SIGKILL)
        struck |= found
