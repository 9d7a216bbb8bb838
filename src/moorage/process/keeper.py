"""The keeper: a tiny process that is the parent of every child, and ends them all when the daemon's socket closes.

It is a subreaper, so whatever a child leaves behind comes to it. Each child is marked, so that those strays are still
counted as its family, even after a double fork and a setsid.
It lives as long as the daemon, so it uses the C halves of `ctypes`, `os`, `signal` and `socket`: 1.5 MB less.

Orders:  ("spawn", id, (executable, argv, env, cwd, umask), n) with three descriptors, and n of namespaces to enter;
         ("end", id, seconds before SIGTERM); ("tie", id), to end it when the lease does;
         ("lease", its end on the monotonic clock); ("sockets", number, n) with 1 + n descriptors: see namespaces.py
Reports: ("started", id, pid); ("failed", id, reason); ("exited", id, code); ("gone", id)
"""

import _ctypes
import _signal as signal  # type: ignore[import-not-found]
import _socket
import fcntl
import marshal
import posix as os
import select
import sys
import termios
import time

from moorage.process import namespaces, tree
from moorage.runtime.clock import clock

KILL_AFTER = 2.0
KILL_AGAIN = 0.05
HEADER = 4
_PR_SET_CHILD_SUBREAPER = 36
_IGNORED = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGPIPE, signal.SIGXFSZ)
Program = tuple[str, tuple[str, ...], dict[str, str], str, int]
_IS_SUBREAPER = sys.platform == "linux"
_FD_BYTES = 4
_MOST_FDS = 5


class Family:
    """One child and all that came of it."""

    def __init__(self, ident: int, leader: int) -> None:
        self.id, self.leader = ident, leader
        self.due: float | None = None
        self.is_tied = False
        self.signal = signal.SIGTERM
        self.roots = {leader: tree.start_time(leader)}

    def end(self, delay: float) -> None:
        if self.signal == signal.SIGTERM:
            self.due = min(clock.now() + delay, self.due or float("inf"))

    def strike(self) -> None:
        """Signals every member: with SIGTERM the first time, and with SIGKILL from then on."""
        members = tree.with_descendants(set(self.roots))
        if not _IS_SUBREAPER:
            members = {-self.leader}
        tree.send_signal(members, self.signal)
        self.due = clock.now() + (KILL_AFTER if self.signal == signal.SIGTERM else KILL_AGAIN)
        self.signal = signal.SIGKILL


class Keeper:
    """The keeper's loop: it carries out orders, reaps children and reports on them, until the daemon has gone."""

    def __init__(self, control: _socket.socket, ledger_path: str) -> None:
        self._control: _socket.socket | None = control
        self._ledger = os.open(ledger_path, os.O_WRONLY | os.O_CREAT, 0o600)
        fcntl.flock(self._ledger, fcntl.LOCK_EX)
        self._pid_space = tree.pid_space()
        self._first_mark = tree.first_mark(ledger_path)
        self._families: dict[int, Family] = {}
        self._lease_end = 0.0
        self._inbox = self._outbox = b""
        self._fds: list[int] = []

    def run(self) -> None:
        self._write_ledger()
        woken, wake = os.pipe()
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        clock.notice_stops()
        give_up = float("inf")
        while self._control or (self._families and clock.now() < give_up):
            control = [self._control.fileno()] if self._control else []
            readable, _, _ = select.select([woken, *control], control if self._outbox else [], [], self._timeout())
            if woken in readable:
                os.read(woken, 4096)
                self._reap()
            if self._control and control[0] in readable and not self._take_orders(self._control):
                self._control, give_up = None, clock.now() + 5 * KILL_AFTER
                for family in self._families.values():
                    family.end(0)
            if self._lease_end <= time.monotonic():  # the daemon may be frozen, and another node about to take over
                for family in self._families.values():
                    if family.is_tied:
                        family.is_tied = False
                        family.end(0)
            if due := [each for each in self._families.values() if each.due and each.due <= clock.now()]:
                self._adopt_strays()
                for family in due:
                    family.strike()
            self._send_reports()
        tree.send_signal(tree.with_descendants({os.getpid()}) - {os.getpid()}, signal.SIGKILL)

    def _timeout(self) -> float | None:
        """Returns the seconds until something is due. Only the lease runs on while the keeper is stopped."""
        left = [family.due - clock.now() for family in self._families.values() if family.due]
        left += [self._lease_end - time.monotonic() for family in self._families.values() if family.is_tied]
        if left:
            return clock.next_look(max(0, min(left)))
        clock.rest()
        return None

    def _take_orders(self, control: _socket.socket) -> bool:
        try:
            data, parcels, _, _ = control.recvmsg(1 << 16, _socket.CMSG_LEN(_MOST_FDS * _FD_BYTES))
        except BlockingIOError:
            return True
        except OSError:
            return False
        fds = [fd for _, _, parcel in parcels for fd in memoryview(parcel).cast("i")]
        for fd in fds:
            os.set_inheritable(fd, False)
        self._fds += fds
        self._inbox += data
        while len(self._inbox) >= (end := HEADER + int.from_bytes(self._inbox[:HEADER])):
            order, self._inbox = marshal.loads(self._inbox[HEADER:end]), self._inbox[end:]
            if order[0] == "spawn":
                self._spawn(*order[1:])
            elif order[0] == "sockets":
                self._make_sockets(*order[1:])
            elif order[0] == "lease":
                self._lease_end = order[1]
            elif (family := self._families.get(order[1])) and order[0] == "tie":
                family.is_tied = True
            elif family:
                family.end(order[2])
        return bool(data)

    def _spawn(self, ident: int, program: Program, entered: int) -> None:
        fds, self._fds = self._fds[: 3 + entered], self._fds[3 + entered :]
        try:
            pid = _fork_and_exec(program, fds, self._first_mark + ident)
        except OSError as error:
            self._report("failed", ident, str(error))
        else:
            self._families[ident] = Family(ident, pid)
            self._write_ledger()
            self._report("started", ident, pid)
        finally:
            for fd in fds:
                os.close(fd)

    def _make_sockets(self, number: int, entered: int) -> None:
        fds, self._fds = self._fds[: 1 + entered], self._fds[1 + entered :]
        try:
            if os.fork() == 0:
                try:
                    namespaces.serve(fds[0], fds[1:], number)
                finally:
                    os._exit(0)
        except OSError:
            pass  # the daemon finds its socket closed
        for fd in fds:
            os.close(fd)

    def _reap(self) -> None:
        bereaved: list[Family] = []
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                break
            if not pid:
                break
            for family in self._families.values():
                if pid in family.roots:
                    del family.roots[pid]
                    bereaved.append(family)
                    if pid == family.leader:
                        self._report("exited", family.id, os.waitstatus_to_exitcode(status))
        if bereaved:
            self._adopt_strays()
            for family in bereaved:
                if not family.roots and family.id in self._families:
                    del self._families[family.id]
                    if not _IS_SUBREAPER:
                        tree.send_signal({-family.leader}, signal.SIGKILL)
                    self._report("gone", family.id)
            self._write_ledger()

    def _adopt_strays(self) -> None:
        known = {pid for family in self._families.values() for pid in family.roots}
        by_session: dict[int | None, Family] = {family.leader: family for family in self._families.values()}
        for pid in tree.children_of({os.getpid()}) - known:
            ident = (tree.mark_of(pid) or 0) - self._first_mark
            if family := self._families.get(ident) or by_session.get(tree.session_of(pid)):
                family.roots[pid] = tree.start_time(pid)

    def _write_ledger(self) -> None:
        """Notes the children, for whoever finds that the keeper itself was killed."""
        roots = [f"{pid} {began}" for family in self._families.values() for pid, began in family.roots.items()]
        text = "\n".join([self._pid_space, str(self._first_mark), *roots, ""]).encode()
        try:
            os.pwrite(self._ledger, text, 0)
            os.ftruncate(self._ledger, len(text))
        except OSError:
            pass  # a full disk must not stop the keeper

    def _report(self, *report: int | str) -> None:
        body = marshal.dumps(report)
        self._outbox += len(body).to_bytes(HEADER) + body

    def _send_reports(self) -> None:
        try:
            if self._control and self._outbox:
                self._outbox = self._outbox[self._control.send(self._outbox) :]
        except OSError:
            pass  # it is full, or it is closed and the next read will say so


def _fork_and_exec(program: Program, fds: list[int], mark: int) -> int:
    reason_in, reason_out = os.pipe()
    with open(reason_in, "rb") as reasons:
        try:
            pid = os.fork()
            if pid == 0:
                _exec(program, fds, mark, reason_out)
        finally:
            os.close(reason_out)
        if reason := reasons.read():
            os.waitpid(pid, 0)
            raise OSError(reason.decode(errors="replace"))
    return pid


def _exec(program: Program, fds: list[int], mark: int, reason_out: int) -> None:
    try:
        executable, argv, env, cwd, umask = program
        os.setsid()
        os.umask(umask)
        tree.set_mark(mark)
        for number in _IGNORED:
            signal.signal(number, signal.SIG_DFL)
        for target, fd in enumerate(fds[:3]):
            os.dup2(fd, target)
        if os.isatty(0):
            fcntl.ioctl(0, termios.TIOCSCTTY, 0)
        os.chdir(cwd)
        namespaces.enter(fds[3:])
        os.execve(executable, argv, env)
    except Exception as error:
        os.write(reason_out, (str(error) or type(error).__name__).encode(errors="surrogateescape"))
    finally:
        os._exit(127)


def main() -> None:
    given, ledger_path = int(sys.argv[1]), sys.argv[2]
    control = _socket.socket(fileno=os.dup(given))  # a busy daemon's number is too high for `select`
    os.close(given)
    control.setblocking(False)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    for number in _IGNORED:
        signal.signal(number, signal.SIG_IGN)
    if _IS_SUBREAPER:
        prctl = _ctypes.dlsym(_ctypes.dlopen(None), "prctl")  # type: ignore[arg-type]
        _ctypes.call_function(prctl, (_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0))
    Keeper(control, ledger_path).run()
    try:
        os.unlink(ledger_path)
    except OSError:
        pass
