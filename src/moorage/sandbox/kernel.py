"""The Linux calls by which a process confines itself."""

import ctypes
import os
import stat
import struct

from moorage.sandbox import seccomp
from moorage.sandbox.paths import READ, WRITE, within

MACHINE = os.uname().machine
PR_SET_CHILD_SUBREAPER = 36

_PR_SET_NO_NEW_PRIVS = 38
_CAPABILITY_VERSION_3 = 0x20080522
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR = 1, 2, 4, 8
_MAKE_DEVICES, _REFER, _TRUNCATE = 1 << 6 | 1 << 11, 1 << 13, 1 << 14
_MAKE_SOCKET, _RESOLVE_UNIX = 1 << 9, 1 << 16
_FIRST_RIGHTS = (1 << 13) - 1
_FILE_RIGHTS = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE
_SCOPE_ABSTRACT_SOCKETS_AND_SIGNALS = 3
_DEVICES = ("null", "zero", "full", "random", "urandom", "tty", "ptmx", "pts")

_libc = ctypes.CDLL(None, use_errno=True)
Argument = int | bytes | ctypes.Array[ctypes.c_char] | None


def call(function: str, *arguments: Argument) -> int:
    result: int = getattr(_libc, function)(*(ctypes.c_long(it) if isinstance(it, int) else it for it in arguments))
    if result < 0:
        raise OSError(code := ctypes.get_errno(), os.strerror(code))
    return result


def landlock_abi() -> int:
    """The version of the kernel's Landlock, or zero where it has none or has it switched off."""
    try:
        return call("syscall", _CREATE_RULESET, None, 0, 1)
    except OSError:
        return 0


def own_environment() -> dict[bytes, bytes]:
    """The variables that this process was started with. In the C locale, Python adds LC_CTYPE to os.environ."""
    with open("/proc/self/environ", "rb") as file:
        entries = [entry.partition(b"=") for entry in file.read().split(b"\0")]
    return {name: value for name, equals, value in entries if name and equals}


def forbid_new_privileges() -> None:
    call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)


def drop_privileges() -> None:
    """Drops every capability. With no_new_privs set, not even root gets them back from an exec."""
    forbid_new_privileges()
    call("syscall", seccomp.number("capset", MACHINE), struct.pack("Ii", _CAPABILITY_VERSION_3, 0), bytes(24))


def install_filter(program: bytes, flags: int = 0) -> int:
    """Installs a seccomp program, and returns the descriptor on which its supervised calls arrive."""
    code = ctypes.create_string_buffer(program)
    header = struct.pack("HP", len(program) // 8, ctypes.addressof(code))
    return call("syscall", seccomp.number("seccomp", MACHINE), 1, seccomp.NEW_LISTENER | flags, header)


def restrict_files(rules: dict[str, int], abi: int, sockets: str) -> None:
    """Applies the rules. If `sockets` names a directory, unix sockets can be made and reached only there."""
    # Listing is left open: the right to list / would reach every directory below it anyway.
    handled = _FIRST_RIGHTS & ~_READ_DIR | (_REFER if abi >= 2 else 0) | (_TRUNCATE if abi >= 3 else 0)
    set_apart = _MAKE_SOCKET | _RESOLVE_UNIX if sockets else 0
    attributes = struct.pack("QQQ", handled | set_apart, 0, _SCOPE_ABSTRACT_SOCKETS_AND_SIGNALS if abi >= 6 else 0)
    ruleset = call("syscall", _CREATE_RULESET, attributes, len(attributes), 0)
    reading = _EXECUTE | _READ_FILE
    for level, rights in ((READ, reading), (WRITE, handled & ~_MAKE_DEVICES & ~set_apart)):
        barriers = [path for path, access in rules.items() if access < level]
        for top in (path for path, access in rules.items() if access >= level):
            for path in _around(top, barriers, rules):
                _grant(ruleset, path, rights)
    if sockets:
        _grant(ruleset, sockets, set_apart)
    for name in _DEVICES:
        _grant(ruleset, f"/dev/{name}", _READ_FILE | _WRITE_FILE)
    call("syscall", _RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def _around(path: str, barriers: list[str], rules: dict[str, int]) -> list[str]:
    """The fewest paths that cover `path` and no barrier. What has a rule of its own is left to that rule."""
    below = [barrier for barrier in barriers if within(barrier, path)]
    if not below:
        return [path]
    prefix = path.rstrip("/") + "/"
    names = {barrier[len(prefix) :].partition("/")[0] for barrier in below}
    names.update(_names_in(path))
    return [each for name in names if prefix + name not in rules for each in _around(prefix + name, below, rules)]


def _names_in(directory: str) -> list[str]:
    try:
        return os.listdir(directory)
    except OSError:
        return []


def _grant(ruleset: int, path: str, rights: int) -> None:
    try:
        fd = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    except OSError:
        return
    try:
        mode = os.fstat(fd).st_mode
        # A running command may have swapped a part of the path for a link since the rules were made.
        if not stat.S_ISLNK(mode) and os.readlink(f"/proc/self/fd/{fd}") == path:
            rule = struct.pack("=Qi", rights if stat.S_ISDIR(mode) else rights & _FILE_RIGHTS, fd)
            call("syscall", _ADD_RULE, ruleset, 1, rule, 0)
    except OSError:
        pass  # what cannot be granted stays denied
    finally:
        os.close(fd)
