"""A pseudo-terminal for a child process."""

import fcntl
import os
import struct
import termios


def open_terminal(rows: int, columns: int) -> tuple[int, int, tuple[int, int, int]]:
    """Opens a terminal, and returns our end of its input, our end of its output, and the child's three descriptors."""
    ours, theirs = os.openpty()
    resize_terminal(ours, rows, columns)
    return os.dup(ours), ours, (theirs, os.dup(theirs), os.dup(theirs))


def resize_terminal(fd: int, rows: int, columns: int) -> None:
    fcntl.ioctl(fd, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))
