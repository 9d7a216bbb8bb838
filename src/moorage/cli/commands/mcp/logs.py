"""`moorage mcp logs`. It reads the files itself, so it works with no daemon, and for a server that was removed."""

import os
import time
from argparse import Namespace
from contextlib import suppress
from typing import BinaryIO, NoReturn

from moorage import home as files
from moorage.cli.commands.mcp.client import no_such_server
from moorage.cli.settings import read_config
from moorage.cli.ui.terminal import harmless, remark

_POLL_SECONDS = 0.1


def logs(options: Namespace) -> int:
    path = files.server_log(files.find_home(), options.name)
    earlier, file = _open(f"{path}.1"), _open(path)
    if not (earlier or file):
        if options.name not in (servers := read_config(options).servers):
            raise no_such_server(options.name, servers)
        remark(f"'{options.name}' has logged nothing yet.")
    lines = _lines(earlier) + _lines(file)
    if earlier:
        earlier.close()
    _print(lines[max(0, len(lines) - options.lines) :])
    if options.follow:
        _follow(path, file)
    return 0


def _follow(path: str, file: BinaryIO | None) -> NoReturn:
    while True:
        time.sleep(_POLL_SECONDS)
        is_current = False
        with suppress(FileNotFoundError):
            is_current = file is not None and os.path.samestat(os.fstat(file.fileno()), os.stat(path))
        _print(_lines(file))  # after the check, so that nothing written before a rotation is missed
        if not is_current:
            if file:
                file.close()
            file = _open(path)


def _open(path: str) -> BinaryIO | None:
    try:
        return open(path, "rb")
    except FileNotFoundError:
        return None


def _lines(file: BinaryIO | None) -> list[bytes]:
    return file.readlines() if file else []


def _print(lines: list[bytes]) -> None:
    print(harmless(b"".join(lines).decode(errors="replace")), end="", flush=True)
