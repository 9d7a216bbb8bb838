"""What was typed in earlier chats, one JSON string on each line."""

import fcntl
import json
import os
from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO

from prompt_toolkit.history import History

FILE_NAME = "chat_history"
_MOST_BYTES = 1 << 20
_LONGEST_ENTRY = 64 << 10


class InputHistory(History):
    """The input's history, kept in moorage's home. A file that cannot be used costs the history, and not the chat."""

    def __init__(self, home: str) -> None:
        super().__init__()
        self._path = os.path.join(home, FILE_NAME)

    def load_history_strings(self) -> Iterator[str]:
        lines = []
        with suppress(OSError), self._locked() as file:
            lines = _last_lines(file, _MOST_BYTES)
        for line in reversed(lines):
            with suppress(ValueError):
                if isinstance(entry := json.loads(line), str):
                    yield entry

    def store_string(self, string: str) -> None:
        if string.startswith(" ") or len(line := json.dumps(string).encode() + b"\n") > _LONGEST_ENTRY:
            return
        with suppress(OSError), self._locked() as file:
            if file.seek(0, os.SEEK_END) > _MOST_BYTES:
                line = b"".join([*_last_lines(file, _MOST_BYTES // 2)[1:], line])
                file.truncate(0)
            file.write(line)

    def _locked(self) -> BinaryIO:
        file = os.fdopen(os.open(self._path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600), "a+b")
        try:
            os.fchmod(file.fileno(), 0o600)
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            file.close()
            raise
        return file


def _last_lines(file: BinaryIO, size: int) -> list[bytes]:
    file.seek(max(0, file.seek(0, os.SEEK_END) - size))
    return file.readlines()
