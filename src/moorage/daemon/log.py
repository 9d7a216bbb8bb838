"""Writing and rotating daemon.log. `logging.handlers` could too, but would bring pickle and more into every daemon."""

import logging
import os
from contextlib import suppress
from pathlib import Path

from moorage import home as files

_LARGEST = 2 << 20


class _LogFile(logging.Handler):
    """Opens the log for each line, since several processes share the file and any of them may rotate it."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError), self._path.open("a", encoding="utf-8", errors="replace") as file:
            file.write(self.format(record) + "\n")
            if file.tell() > _LARGEST:
                self._path.replace(f"{self._path}.1")


def log_to_file(home: Path) -> None:
    layout = f"%(asctime)s {os.getpid()} %(levelname)s %(message)s"
    logging.basicConfig(level=logging.INFO, format=layout, handlers=[_LogFile(home / files.LOG)])
