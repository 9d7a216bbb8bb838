"""Reading the process table. Without /proc (macOS) it looks empty, and only process groups can be signalled.

The keeper imports this, so it imports next to nothing.
"""

import posix as os

MARKS_PER_KEEPER = 1 << 28

_RLIMIT_LOCKS = 10
_HAS_CHILDREN_FILE = os.access(f"/proc/self/task/{os.getpid()}/children", os.F_OK)


def _read(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return b""


def _entries(path: str) -> list[str]:
    try:
        return [name for name in os.listdir(path) if name.isdigit()]
    except OSError:
        return []


def _stat(pid: int | str, index: int) -> int | None:
    """Reads a field of /proc/PID/stat, counted from the state; the name before that may hold anything."""
    fields = _read(f"/proc/{pid}/stat").rpartition(b")")[2].split()
    return int(fields[index]) if fields else None


def start_time(pid: int) -> int | None:
    return _stat(pid, 19)


def session_of(pid: int) -> int | None:
    return _stat(pid, 3)


def terminal_of(pid: int) -> int | None:
    return _stat(pid, 4)


def tasks_of(pid: int) -> list[int]:
    return [int(task) for task in _entries(f"/proc/{pid}/task")]


def with_ancestors(pid: int) -> set[int]:
    found = {pid}
    while (parent := _stat(pid, 1)) and parent not in found:
        found.add(pid := parent)
    return found


def set_mark(mark: int) -> None:
    """Marks this process and all that will come of it, through any fork, exec or setsid.

    The mark is the soft limit on file locks, which Linux keeps and inherits but has not enforced since 2.4.
    """
    import resource

    try:
        if os.access("/proc/self/limits", os.F_OK):
            resource.setrlimit(_RLIMIT_LOCKS, (mark, resource.getrlimit(_RLIMIT_LOCKS)[1]))
    except (OSError, ValueError):
        pass


def first_mark(ledger_path: str) -> int:
    """Returns a keeper's first mark. It follows from its ledger's name, since on a full disk that file stays empty."""
    return (int(ledger_path[-8:], 16) + 1) * MARKS_PER_KEEPER


def mark_of(pid: int) -> int | None:
    fields = _read(f"/proc/{pid}/limits").partition(b"Max file locks")[2].split()
    return int(fields[0]) if fields and fields[0].isdigit() else None


def marked(marks: range) -> set[int]:
    return {pid for pid in map(int, _entries("/proc")) if (mark := mark_of(pid)) and mark in marks}


def pid_space() -> str:
    """Names the boot and the namespace within which a pid and a start time identify a process."""
    try:
        return _read("/proc/sys/kernel/random/boot_id").decode().strip() + os.readlink("/proc/self/ns/pid")
    except OSError:
        return "unknown"


def children_of(parents: set[int]) -> set[int]:
    if not _HAS_CHILDREN_FILE:
        return {int(pid) for pid in _entries("/proc") if _stat(pid, 1) in parents}
    tasks = [f"/proc/{pid}/task/{task}" for pid in parents for task in _entries(f"/proc/{pid}/task")]
    return {int(child) for task in tasks for child in _read(f"{task}/children").split()}


def with_descendants(roots: set[int]) -> set[int]:
    found, level = set(roots), roots
    while level:
        level = children_of(level) - found
        found |= level
    return found


def send_signal(pids: set[int], number: int) -> None:
    """Signals the processes that still exist. A negative pid stands for a process group."""
    for pid in pids:
        try:
            os.kill(pid, number)
        except OSError:
            pass


def memory_of(pid: int) -> int | None:
    """Returns the proportional set size of a process and its descendants, in bytes."""
    sizes = [own_memory_of(each) for each in with_descendants({pid})]
    return sum(size for size in sizes if size) or None


def written_memory_of(pid: int) -> int:
    """Returns the bytes that a process and its descendants have written to. A second copy would share the rest."""
    sizes = (_read(f"/proc/{each}/smaps_rollup").partition(b"\nPrivate_Dirty:")[2] for each in with_descendants({pid}))
    return sum(int(rest.split()[0]) * 1024 for rest in sizes if rest)


def own_memory_of(pid: int) -> int | None:
    for path, label in ((f"/proc/{pid}/smaps_rollup", b"\nPss:"), (f"/proc/{pid}/status", b"\nVmRSS:")):
        if rest := _read(path).partition(label)[2]:
            return int(rest.split()[0]) * 1024
    return None
