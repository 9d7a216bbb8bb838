"""Runs one command under Landlock and seccomp, from a bare interpreter.

    launcher ── supervisor ── command

The supervisor serves the calls in `attributes` for as long as anything of the command lives. It has to be their
ancestor, or Yama would not let it read their memory. The launcher only waits, to exit when the command does.

Arguments: ABI, "ip" or "no-ip", directory, TMPDIR or "", the directory for unix sockets or "", rules (a digit and a
path each), "--", the command
"""

import _signal  # type: ignore[import-not-found]
import _socket
import os
import select
import struct
import sys

from moorage.sandbox import attributes, kernel, seccomp

_CANNOT_CONFINE, _CANNOT_RUN, _NOT_FOUND = 125, 126, 127
# The terminal and the keeper send these to the command too, and it decides what comes of them.
_LEFT_TO_THE_COMMAND = (_signal.SIGINT, _signal.SIGQUIT, _signal.SIGTERM, _signal.SIGHUP)


def main() -> None:
    end = sys.argv.index("--", 6)
    rules = {word[1:]: int(word[0]) for word in sys.argv[6:end]}
    mask = _signal.pthread_sigmask(_signal.SIG_BLOCK, _LEFT_TO_THE_COMMAND)
    try:
        kernel.drop_privileges()
        status_in, status_out = os.pipe()
        if os.fork():
            os.close(status_out)
            _exit_like(os.read(status_in, 4))
        kernel.call("prctl", kernel.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        ours, theirs = _socket.socketpair()
        if not (command := os.fork()):
            _confine(rules, theirs)
            _exec(sys.argv[end + 1 :], mask)
        theirs.close()
        _supervise(command, ours, status_out, rules)
    except OSError as error:
        _fail(f"the Landlock sandbox could not be set up: {error}", _CANNOT_CONFINE)
    os._exit(0)


def _confine(rules: dict[str, int], supervisor: _socket.socket) -> None:
    abi, ip, sockets = int(sys.argv[1]), sys.argv[2] == "ip", sys.argv[5]
    os.chdir(sys.argv[3])
    kernel.restrict_files(rules, abi, sockets)
    program = seccomp.program(
        kernel.MACHINE, ip=ip, unix=bool(sockets), landlock_abi=abi, supervised=tuple(attributes.CALLS)
    )
    listener = kernel.install_filter(program)
    supervisor.sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, struct.pack("i", listener))])
    os.close(listener)


def _exec(argv: list[str], mask: set[int]) -> None:
    env = kernel.own_environment()
    if sys.argv[4]:
        env[b"TMPDIR"] = os.fsencode(sys.argv[4])
    for number in (_signal.SIGINT, _signal.SIGPIPE, _signal.SIGXFSZ):
        _signal.signal(number, _signal.SIG_DFL)
    _signal.pthread_sigmask(_signal.SIG_SETMASK, mask)
    try:
        os.execvpe(argv[0], argv, env)
    except OSError as error:
        _fail(f"{argv[0]}: {error.strerror}", _NOT_FOUND if isinstance(error, FileNotFoundError) else _CANNOT_RUN)


def _supervise(command: int, channel: _socket.socket, status_out: int, rules: dict[str, int]) -> None:
    woken, wake = os.pipe()
    os.set_blocking(wake, False)
    _signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    _signal.signal(_signal.SIGCHLD, lambda *_: None)
    # A background job's read from the terminal stops its whole group, and calls would then wait for ever.
    _signal.pthread_sigmask(_signal.SIG_BLOCK, (_signal.SIGTSTP, _signal.SIGTTIN, _signal.SIGTTOU))
    poller = select.poll()
    poller.register(woken, select.POLLIN)
    for _, _, data in channel.recvmsg(1, _socket.CMSG_SPACE(4))[1]:
        poller.register(struct.unpack("i", data)[0], select.POLLIN)
    nothing = os.open(os.devnull, os.O_RDWR)
    for fd in range(3):
        os.dup2(nothing, fd)
    while _reap(command, status_out):
        for fd, events in poller.poll():
            if fd == woken:
                os.read(woken, 4096)
            elif events & select.POLLIN:
                attributes.answer(fd, rules)
            elif events & select.POLLHUP:
                poller.unregister(fd)


def _reap(command: int, status_out: int) -> bool:
    """Collects the children that have ended, and returns whether any descendant is left."""
    try:
        while (found := os.waitpid(-1, os.WNOHANG))[0]:
            if found[0] == command:
                os.write(status_out, struct.pack("i", os.waitstatus_to_exitcode(found[1])))
    except ChildProcessError:
        return False
    return True


def _exit_like(report: bytes) -> None:
    """Exits as the command did. A signal becomes 128 plus its number, as under bubblewrap and in shells."""
    code = struct.unpack("i", report)[0] if report else _CANNOT_CONFINE
    os._exit(code if code >= 0 else 128 - code)


def _fail(message: str, code: int) -> None:
    os.write(2, os.fsencode(f"moorage: {message}\n"))
    os._exit(code)
