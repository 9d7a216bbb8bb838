"""The seccomp program of both Linux backends. The Landlock launcher imports this, so it imports next to nothing."""

import errno
import struct

MACHINES = ("x86_64", "aarch64")

_AUDIT_ARCH = (0xC000003E, 0xC00000B7)
# Each call's number on each of MACHINES.
_NUMBERS: dict[str, tuple[int, int | None]] = {
    "add_key": (248, 217),
    "bpf": (321, 280),
    "capset": (126, 91),
    "chmod": (90, None),
    "chown": (92, None),
    "fchmod": (91, 52),
    "fchmodat": (268, 53),
    "fchmodat2": (452, 452),
    "fchown": (93, 55),
    "fchownat": (260, 54),
    "file_setattr": (469, 469),
    "fremovexattr": (199, 16),
    "fsetxattr": (190, 7),
    "futimesat": (261, None),
    "io_uring_enter": (426, 426),
    "io_uring_register": (427, 427),
    "io_uring_setup": (425, 425),
    "ioctl": (16, 29),
    "kcmp": (312, 272),
    "keyctl": (250, 219),
    "lchown": (94, None),
    "lremovexattr": (198, 15),
    "lsetxattr": (189, 6),
    "mkdir": (83, None),
    "mkdirat": (258, 34),
    "open": (2, None),
    "open_by_handle_at": (304, 265),
    "openat": (257, 56),
    "openat2": (437, 437),
    "perf_event_open": (298, 241),
    "pidfd_getfd": (438, 438),
    "prlimit64": (302, 261),
    "process_madvise": (440, 440),
    "process_vm_readv": (310, 270),
    "process_vm_writev": (311, 271),
    "ptrace": (101, 117),
    "removexattr": (197, 14),
    "removexattrat": (466, 466),
    "rename": (82, None),
    "renameat": (264, 38),
    "renameat2": (316, 276),
    "request_key": (249, 218),
    "rmdir": (84, None),
    "seccomp": (317, 277),
    "setxattr": (188, 5),
    "setxattrat": (463, 463),
    "socket": (41, 198),
    "socketpair": (53, 199),
    "truncate": (76, 45),
    "unlink": (87, None),
    "unlinkat": (263, 35),
    "userfaultfd": (323, 282),
    "utime": (132, None),
    "utimensat": (280, 88),
    "utimes": (235, None),
}
_FORBIDDEN = (
    *("ptrace", "process_vm_readv", "process_vm_writev", "process_madvise", "pidfd_getfd", "kcmp"),
    *("add_key", "request_key", "keyctl", "bpf", "perf_event_open", "userfaultfd", "open_by_handle_at"),
)
# Programs fall back to older calls when told that these do not exist.
_ABSENT = ("io_uring_setup", "io_uring_enter", "io_uring_register")
_ABSENT_UNDER_LANDLOCK = ("setxattrat", "removexattrat", "file_setattr")

_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_KILL, _NOTIFY, _ALLOW = 0x80000000, 0x7FC00000, 0x7FFF0000
_DENY, _MISSING = 0x50000 | errno.EPERM, 0x50000 | 38  # Linux's ENOSYS, wherever the program is built
_X32 = 0x40000000

_AF_UNIX, _AF_INET, _AF_INET6, _AF_NETLINK = 1, 2, 10, 16
_SOCK_STREAM, _SOCK_SEQPACKET, _NETLINK_ROUTE = 1, 5, 0
_TIOCSTI, _TIOCLINUX = 0x5412, 0x541C
# FS_IOC_SETFLAGS, FS_IOC_FSSETXATTR, FS_IOC_SETVERSION and FS_IOC_ENABLE_VERITY work on a file opened only to read.
_ATTRIBUTE_IOCTLS = (0x40086602, 0x401C5820, 0x40087602, 0x40806685)
_O_CREAT, _O_TRUNC, _O_ACCMODE = 0o100, 0o1000, 3
NEW_LISTENER, WAIT_FOR_THE_ANSWER = 8, 32

Code = list[tuple[int, int, int, int]]


def number(call: str, machine: str) -> int | None:
    return _NUMBERS[call][MACHINES.index(machine)]


def program(
    machine: str, *, ip: bool, unix: bool = False, landlock_abi: int = 0, supervised: tuple[str, ...] = ()
) -> bytes:
    """Assembles the filter.

    `ip` allows IP sockets. `unix` allows unix sockets, which Landlock must then confine. `landlock_abi` adds what that
    Landlock lacks. `supervised` calls go to a listener.
    """
    calls = dict.fromkeys(_FORBIDDEN, _give(_DENY)) | dict.fromkeys(_ABSENT, _give(_MISSING))
    routing = _when(_AF_NETLINK, _match(2, (_NETLINK_ROUTE,), _ALLOW) + _give(_DENY))
    # One of a datagram pair can still send to any path, and a filter cannot read the address that sendmsg is given.
    connected = _match(1, (_SOCK_STREAM, _SOCK_SEQPACKET), _ALLOW, mask=0xF) + _give(_DENY)
    local = _when(_AF_UNIX, connected) if unix else []
    calls["socket"] = _match(0, (_AF_INET, _AF_INET6) if ip else (), _ALLOW) + local + routing + _give(_DENY)
    calls["socketpair"] = _argument(0) + _when(_AF_UNIX, connected) + _give(_DENY)
    ioctls = (_TIOCSTI, _TIOCLINUX, *(_ATTRIBUTE_IOCTLS if landlock_abi else ()))
    calls["ioctl"] = _match(1, ioctls, _DENY) + _give(_ALLOW)
    if landlock_abi:
        calls |= dict.fromkeys(_ABSENT_UNDER_LANDLOCK, _give(_MISSING)) | dict.fromkeys(supervised, _give(_NOTIFY))
        # A low limit on the daemon would end it as surely as a signal.
        calls["prlimit64"] = _match(0, (0,), _ALLOW) + _give(_DENY)
        # A listener of the command's own could wave the supervised calls through.
        calls["seccomp"] = _match(1, (NEW_LISTENER,), _DENY, mask=NEW_LISTENER) + _give(_ALLOW)
    if 0 < landlock_abi < 3:
        calls |= {"truncate": _give(_DENY), "openat2": _give(_MISSING)}
        for call, flags in (("open", 1), ("openat", 2)):
            without_writing = (_O_TRUNC, _O_TRUNC | _O_ACCMODE)
            calls[call] = _match(flags, without_writing, _DENY, mask=_O_TRUNC | _O_ACCMODE) + _give(_ALLOW)
    return _assemble(machine, calls)


def watching(machine: str, supervised: tuple[str, ...]) -> bytes:
    """Assembles a filter that sends these calls to a listener, except for opening a file only to read it."""
    calls = dict.fromkeys(supervised, _give(_NOTIFY))
    for call, flags in (("open", 1), ("openat", 2)):
        calls[call] = _match(flags, (0,), _ALLOW, mask=_O_ACCMODE | _O_CREAT | _O_TRUNC) + _give(_NOTIFY)
    return _assemble(machine, calls)


def _assemble(machine: str, calls: dict[str, Code]) -> bytes:
    code: Code = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, _AUDIT_ARCH[MACHINES.index(machine)]), *_give(_KILL)]
    code += [(_LOAD, 0, 0, 0), (_IF_AT_LEAST, 0, 1, _X32), *_give(_MISSING)]
    for call, verdict in calls.items():
        if (found := number(call, machine)) is not None:
            code += _when(found, verdict)
    return b"".join(struct.pack("<HBBI", *instruction) for instruction in code + _give(_ALLOW))


def _give(verdict: int) -> Code:
    return [(_RETURN, 0, 0, verdict)]


def _when(value: int, then: Code) -> Code:
    return [(_IF_EQUAL, 0, len(then), value), *then]


def _argument(index: int) -> Code:
    """Loads a call's argument: only its low half, which is all that the kernel reads of an int."""
    return [(_LOAD, 0, 0, 16 + 8 * index)]


def _match(index: int, values: tuple[int, ...], verdict: int, mask: int = 0) -> Code:
    code = _argument(index) + ([(_AND, 0, 0, mask)] if mask else [])
    return code + [instruction for value in values for instruction in _when(value, _give(verdict))]
