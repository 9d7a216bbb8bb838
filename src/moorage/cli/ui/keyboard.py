"""Reading answers from the person at the terminal."""

import os
import select
import sys
import termios
from collections.abc import Callable, Mapping
from contextlib import suppress

from moorage.cli.ui.terminal import remark
from moorage.domain.errors import InvalidInputError

_GLANCE_SECONDS = 0.2


def is_attended() -> bool:
    """Says whether there is a terminal to ask on."""
    return sys.stdin.isatty() and sys.stderr.isatty()


def forget_keys() -> None:
    """Drops the keys that were pressed before a question, which are no answer to it."""
    with suppress(termios.error):
        termios.tcflush(sys.stdin, termios.TCIFLUSH)


def read_line(prompt: str, is_moot: Callable[[], bool]) -> str | None:
    """Prompts on stderr and reads a line. Returns None at the end of input, or once the answer is no longer wanted."""
    remark(prompt, end=" > ")
    while not select.select([0], [], [], _GLANCE_SECONDS)[0]:
        if is_moot():
            remark("It was answered elsewhere, or withdrawn.")
            return None
    if not (line := os.read(0, 4096)):
        remark("")
        return None
    return line.decode(errors="replace").rstrip("\r\n")


def choose(choices: Mapping[str, str], is_moot: Callable[[], bool]) -> str:
    """Asks until one of the keys is typed, and returns that key. No answer means "n"."""
    prompt = "  ".join(f"[{key}] {meaning}" for key, meaning in choices.items())
    while (line := read_line(prompt, is_moot)) is not None:
        if (choice := {"yes": "y", "no": "n"}.get(word := line.strip().lower(), word)) in choices:
            return choice
    return "n"


def agrees(question: str, otherwise: str) -> bool:
    """Asks a question on stdout that takes yes or no.

    With no terminal it raises InvalidInputError, in which `otherwise` says what has not happened.
    """
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise InvalidInputError(
            f"There is no terminal to ask on, so {otherwise}. Run it in one, or read the above and add --yes."
        )
    forget_keys()
    print(f"{question} [y/N] ", end="", flush=True)
    return sys.stdin.buffer.readline().strip().lower() in (b"y", b"yes")
