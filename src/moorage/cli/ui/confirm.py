"""Showing what a file says, and asking the user whether to act on it."""

import sys
import termios
from contextlib import suppress

from moorage.domain.errors import InvalidInputError


def show(*lines: str) -> None:
    """Line breaks and invisible characters are spelled out too, or an entry could hide one part behind another."""
    for line in lines:
        print("".join(each if each.isprintable() else ascii(each)[1:-1] for each in line), flush=True)


def agrees(question: str, otherwise: str) -> bool:
    """`otherwise` says what has not happened if there is nobody to ask."""
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise InvalidInputError(
            f"There is no terminal to ask on, so {otherwise}. Run it in one, or read the above and add --yes."
        )
    with suppress(termios.error):
        termios.tcflush(sys.stdin, termios.TCIFLUSH)  # keys pressed before the question are no answer to it
    print(f"{question} [y/N] ", end="", flush=True)
    return sys.stdin.buffer.readline().strip().lower() in (b"y", b"yes")
