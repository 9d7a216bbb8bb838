"""Writing and rotating daemon.log. `logging.handlers` could too, but would bring pickle and more into every daemon."""

import logging
import os
from contextlib import suppress
from pathlib import Path

from moorage import home as files
from moorage.domain.errors import out_of_memory

_LARGEST = 2 << 20


class _LogFile(logging.Handler):
    """Opens the log for each line, since several processes share the file and any of them may rotate it."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path

    def emit(self, record: logging.LogRecord) -> None:
        if (error := record.exc_info and record.exc_info[1]) and out_of_memory(error):
            # A traceback would load the source of each frame.
            record.msg, record.args = f"{record.getMessage()}: out of memory{_place_of(error)}", None
            record.exc_info = None
        with suppress(OSError, MemoryError), self._path.open("a", encoding="utf-8", errors="replace") as file:
            file.write(self.format(record) + "\n")
            if file.tell() > _LARGEST:
                self._path.replace(f"{self._path}.1")


def _place_of(error: BaseException) -> str:
    trace = error.__traceback__
    while trace and trace.tb_next:
        trace = trace.tb_next
    return f" at {trace.tb_frame.f_code.co_filename}:{trace.tb_lineno}" if trace else ""


def log_to_file(home: Path) -> None:
    layout = f"%(asctime)s {os.getpid()} %(levelname)s %(message)s"
    logging.basicConfig(level=logging.INFO, format=layout, handlers=[_LogFile(home / files.LOG)])
