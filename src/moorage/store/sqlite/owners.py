"""Which owners of threads are alive. Each holds a file lock, which works across pid and mount namespaces."""

import fcntl
import os
from contextlib import suppress
from pathlib import Path

_PREFIX = "owner-"


class Owner:
    """This process as an owner of threads, with the file lock that shows it to be alive."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self.name = f"{os.getpid()}-{os.urandom(6).hex()}"
        self.departed: list[str] = []
        """The names of owners that were killed in this home."""
        for path in directory.glob(f"{_PREFIX}*"):
            if not self.is_alive(name := path.name.removeprefix(_PREFIX)):
                self.departed.append(name)
                path.unlink(missing_ok=True)
        # It gets its name only once it is locked, or another process could take it for a leftover.
        unnamed = directory / f".{self.name}"
        self._lock = os.open(unnamed, os.O_WRONLY | os.O_CREAT, 0o600)
        fcntl.flock(self._lock, fcntl.LOCK_EX)
        unnamed.rename(self._path(self.name))

    def is_alive(self, name: str) -> bool:
        return _is_locked(self._path(name))

    def close(self) -> None:
        with suppress(OSError):
            self._path(self.name).unlink()
        os.close(self._lock)

    def _path(self, name: str) -> Path:
        return self._directory / f"{_PREFIX}{name}"


def living(directory: Path) -> list[str]:
    """Lists the owners that are alive, for one who only looks and is no owner."""
    return [path.name.removeprefix(_PREFIX) for path in directory.glob(f"{_PREFIX}*") if _is_locked(path)]


def _is_locked(path: Path) -> bool:
    try:
        with path.open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except FileNotFoundError:
        return False
    except BlockingIOError:
        return True
    return False
