"""TCP connections from an environment: each is one launcher, whose input and output a small program there relays."""

import asyncio
import os
import shlex
import shutil
import socket
from collections.abc import Callable, Mapping, Sequence

from moorage.process.child import Child, Program, Spawner, SpawnError, describe_exit
from moorage.process.launcher import NO_INPUT, passage
from moorage.runtime.streams import Reader

_CONNECT_SECONDS = 25  # less than a request allows, so that the error has what the launcher said
_EXIT_SECONDS = 1
_TAIL_BYTES = 2048
_STDERR_LINES = 5
_CONNECTED = "moorage-tunnel-connected"

_BASH = f'exec 3<>"/dev/tcp/$1/$2" || exit; echo {_CONNECTED}; cat <&0 >&3 & exec cat <&3'
_PYTHON = f"""
import os, socket, sys, threading
try:
    far = socket.create_connection((sys.argv[1], int(sys.argv[2])))
except OSError as error:
    sys.exit(str(error))
far.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
def copy(read, write):
    try:
        for data in iter(read, b""):
            write(data)
    finally:
        os._exit(0)
def emit(data):
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()
emit(b"{_CONNECTED}\\n")
threading.Thread(target=copy, args=(lambda: os.read(0, 65536), far.sendall)).start()
copy(lambda: far.recv(65536), emit)
"""
# process.stdout, which any pipe() touches, makes its socket non-blocking, and the launcher's input may be that socket.
_NODE = f"""
const emit = data => require("fs").writeFileSync(1, data);
const far = require("net").connect({{host: process.argv[1], port: +process.argv[2], noDelay: true}}, () => {{
  emit("{_CONNECTED}\\n");
  process.stdin.on("data", data => far.write(data)).on("end", () => process.exit());
}});
far.on("data", emit).on("end", () => process.exit());
far.on("error", error => {{ console.error(error.message || error.code); process.exit(1); }});
"""
# socat and nc do not say when they are connected, so they try the address once beforehand.
_FORWARD = f"""
has() {{ command -v "$1" >/dev/null; }}
has bash && exec bash --norc -c {shlex.quote(_BASH)} bash "$@"
has python3 && exec python3 -I -c {shlex.quote(_PYTHON)} "$@"
has node && exec node -e {shlex.quote(_NODE)} -- "$@"
if has socat; then
  case $1 in *:*) far="TCP:[$1]:$2" ;; *) far="TCP:$1:$2" ;; esac
  socat -u /dev/null "$far" && echo {_CONNECTED} && exec socat - "$far"
elif has nc; then
  case $(nc -h 2>&1) in *-z*) nc -v -z "$@" </dev/null || exit ;; esac
  echo {_CONNECTED} && exec nc "$@"
else
  echo 'The environment has nothing to connect with. Install bash, python3, node, socat or nc there.' >&2
fi
exit 1
"""


class TunnelError(OSError):
    """The launcher failed, or the address cannot be reached from the environment."""


class Forwarders:
    """Opens TCP connections from one environment, and owns the launchers that carry them."""

    def __init__(self, spawner: Spawner, launcher: Sequence[str], env: Mapping[str, str], cwd: str) -> None:
        self._spawner, self._launcher, self._env, self._cwd = spawner, tuple(launcher), dict(env), cwd
        self._children: set[Child] = set()

    async def connect(self, host: str, port: int) -> tuple[socket.socket, Callable[[], None]]:
        """Returns a socket that leads to the address, and what to call once it is closed. Raises TunnelError."""
        # The launcher is not quoted, since it may hold a password in any form, as `sshpass -p` does.
        failed = f"cannot connect to {host} port {port} through the launcher"
        if host.startswith("-") or not host.isascii() or not all(c.isalnum() or c in "._-:%" for c in host):
            raise TunnelError(f"{failed}: that is not a host's name. Correct `url`")
        way = passage(self._launcher, ("sh", "-c", _FORWARD, "sh", host, str(port)), {}, None, "/")
        tail = bytearray()
        sock, child, stderr = self._spawn(way.argv, tail, failed)
        rest, fix = None, "Check that the launcher runs `true` without asking anything"
        try:
            try:
                async with asyncio.timeout(_CONNECT_SECONDS):
                    await child.wait_launched()
                    await asyncio.get_running_loop().sock_sendall(sock, way.script)
                    rest = await _read_past(sock, way.ready)
                    fix = "Check that the server is running, and that the environment can reach it at that address"
                    await _read_past(sock, _CONNECTED.encode(), rest)
                    return sock, child.end
            except TimeoutError:
                why = f"no answer in {_CONNECT_SECONDS} s"
            except SpawnError as error:
                why = f"it cannot start: {error}"
            except OSError:
                await asyncio.wait([child.exited], timeout=_EXIT_SECONDS)
                why = f"it ended with {describe_exit(child.exited.result())}" if child.exited.done() else "it hung up"
            if rest is None and child.exited.done() and child.exited.result() == 0:
                fix = NO_INPUT
            stderr.read_what_is_left()
            said = [line.strip(" .") for line in tail.decode(errors="replace").splitlines() if line.strip()]
            raise TunnelError(f"{failed}: {'; '.join([why, *said[-_STDERR_LINES:]])}. {fix}")
        except BaseException:
            sock.close()
            child.end()
            raise

    async def close(self) -> None:
        children = list(self._children)
        for child in children:
            child.end()
        await asyncio.gather(*(child.wait_gone() for child in children))

    def _spawn(self, argv: tuple[str, ...], tail: bytearray, failed: str) -> tuple[socket.socket, Child, Reader]:
        name = os.path.join(self._cwd, argv[0]) if "/" in argv[0] else argv[0]
        if (executable := shutil.which(name, path=self._env.get("PATH", os.defpath))) is None:
            raise TunnelError(f"{failed}: {argv[0]} was not found. Install it, or give its full path in `launcher`")

        def on_stderr(data: bytes) -> None:
            tail[:] = (tail + data)[-_TAIL_BYTES:]

        def on_gone(_: object) -> None:
            self._children.discard(child)
            stderr.read_what_is_left()
            stderr.close()

        ours, theirs = socket.socketpair()
        with theirs:
            errors, its_errors = os.pipe()
            stdio = (os.dup(theirs.fileno()), os.dup(theirs.fileno()), its_errors)
        ours.setblocking(False)
        stderr = Reader(errors, on_stderr)
        child = self._spawner.spawn(Program(executable, argv, self._env, self._cwd, 0o022), stdio)
        self._children.add(child)
        child.exited.add_done_callback(lambda _: child.end())  # what it leaves behind would hold the socket open
        child.gone.add_done_callback(on_gone)
        return ours, child, stderr


async def _read_past(sock: socket.socket, mark: bytes, seen: bytes = b"") -> bytes:
    """Skips what a login prints. An HTTP server never speaks first, so nothing of its own can be lost."""
    while mark + b"\n" not in seen:
        if not (data := await asyncio.get_running_loop().sock_recv(sock, _TAIL_BYTES)):
            raise ConnectionResetError
        seen = seen[-len(mark) :] + data
    return seen.partition(mark + b"\n")[2]
