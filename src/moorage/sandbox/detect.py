"""Finds a backend that really works here, by running a command in it."""

import asyncio
import os
import signal
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Literal

from moorage.domain.errors import SandboxError
from moorage.home import library_path
from moorage.sandbox import seccomp
from moorage.sandbox.base import Backend
from moorage.sandbox.bubblewrap import Bubblewrap
from moorage.sandbox.landlock import Landlock
from moorage.sandbox.paths import HIDDEN, READ, WRITE, links_to, within
from moorage.sandbox.policy import KERNEL_VIEWS, Confinement
from moorage.sandbox.seatbelt import Seatbelt

PROBE_SECONDS = 10.0
RETRY_SECONDS = 60.0

_TRIAL = Confinement(rules=(("/", READ), *((path, HIDDEN) for path in KERNEL_VIEWS)))
_TRIAL_CODE = 42
_ALWAYS_WRITABLE: tuple[str, ...] = ("/tmp", "/dev/shm")
_INSTALL = "Install bubblewrap with the system's package manager, and allow it to create user namespaces."


class Backends:
    """Tries each backend once, and remembers which work."""

    def __init__(self, run_directory: Path) -> None:
        self._run_directory = run_directory
        self._probes: dict[str, asyncio.Future[tuple[Backend | str, float]]] = {}
        # One thread must not run a bwrap that another thread's commands could have written.
        self._writable = set(_ALWAYS_WRITABLE)

    async def choose(
        self,
        wanted: Literal["auto", "bubblewrap", "landlock", "none"],
        env: Mapping[str, str],
        confinement: Confinement,
    ) -> Backend:
        """Returns the wanted backend, or the best that works. Raises SandboxError if there is none."""
        if wanted == "none":
            raise SandboxError('There is no sandbox, because sandbox_backend is "none". Set it to "auto" to get one.')
        confinement.check()
        self._writable.update(confinement.paths(WRITE))
        reasons = []
        for name in _candidates(wanted):
            outcome = await self._try(name, env)
            if not isinstance(outcome, str):
                return outcome
            reasons.append(f"{name}: {outcome.rstrip('.')}")
        fix = _INSTALL if sys.platform == "linux" else "Run moorage outside any other sandbox."
        if wanted != "auto":
            fix += ' Or set sandbox_backend to "auto".'
        raise SandboxError(f"No sandbox works here ({'; '.join(reasons)}). {fix}")

    async def _try(self, name: str, env: Mapping[str, str]) -> Backend | str:
        """Returns the backend of that name, or why it does not work."""
        if name == "seatbelt":
            return await self._once(name, lambda: _trial(Seatbelt()))
        if (machine := os.uname().machine) not in seccomp.MACHINES or sys.maxsize < 1 << 32:
            return f"moorage has a seccomp filter only for 64-bit Python on x86-64 and aarch64, and this is {machine}"
        if name == "landlock":
            return await self._once(name, _probe_landlock)
        found = await asyncio.to_thread(_find_bwrap, env.get("PATH", os.defpath), tuple(self._writable))
        if not found:
            return "there is no bwrap on PATH, outside the directories that commands can write"
        return await self._once(found, partial(_probe_bubblewrap, found, self._run_directory))

    async def _once(self, key: str, probe: Callable[[], Backend]) -> Backend | str:
        """Runs a probe, or returns its earlier outcome. A failure may pass or be fixed, so it is kept only briefly."""
        running = self._probes.get(key)
        if running is None or (running.done() and running.result()[1] <= time.monotonic()):
            running = self._probes[key] = asyncio.get_running_loop().run_in_executor(None, _outcome, probe)
        return (await asyncio.shield(running))[0]


def _candidates(wanted: str) -> list[str]:
    if sys.platform == "linux":
        return ["bubblewrap", "landlock"] if wanted == "auto" else [wanted]
    if sys.platform != "darwin":
        raise SandboxError(f"moorage has no sandbox for {sys.platform}. Approve each command, or run it on Linux.")
    if wanted != "auto":
        raise SandboxError(f'{wanted} exists only on Linux. Set sandbox_backend to "auto".')
    return ["seatbelt"]


def _find_bwrap(search_path: str, writable: tuple[str, ...]) -> str | None:
    for directory in filter(os.path.isabs, search_path.split(os.pathsep)):
        path = os.path.join(directory, "bwrap")
        if os.path.isfile(path) and os.access(path, os.X_OK):
            steps = [*links_to(path), os.path.realpath(path)]
            if not any(within(step, root) for step in steps for root in writable):
                return steps[-1]
    return None


def _outcome(probe: Callable[[], Backend]) -> tuple[Backend | str, float]:
    try:
        return probe(), float("inf")
    except (SandboxError, OSError) as error:
        return str(error), time.monotonic() + RETRY_SECONDS


def _probe_bubblewrap(executable: str, run_directory: Path) -> Backend:
    try:
        resets = _run(["/usr/bin/env", "--default-signal=INT", "/bin/sh", "-c", ":"])[0] == 0
    except OSError:
        resets = False
    return _trial(Bubblewrap(executable, run_directory, env_resets_signals=resets))


def _probe_landlock() -> Backend:
    from moorage.sandbox.kernel import landlock_abi

    if not (abi := landlock_abi()):
        raise SandboxError("the kernel does not offer it; it needs Linux 5.13 with landlock among its security modules")
    return _trial(Landlock(abi))


def _trial(backend: Backend) -> Backend:
    code, complaint = _run(backend.wrap(["/bin/sh", "-c", f"exit {_TRIAL_CODE}"], "/", _TRIAL))
    if code != _TRIAL_CODE:
        raise SandboxError(complaint or f"a trial command ended with code {code}")
    return backend


def _run(argv: list[str]) -> tuple[int, str]:
    import subprocess

    with subprocess.Popen(
        argv,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        cwd="/",
        env=library_path(),
        start_new_session=True,
    ) as process:
        try:
            complaint = process.communicate(timeout=PROBE_SECONDS)[1]
        except subprocess.TimeoutExpired:
            with suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)
            raise SandboxError(f"a trial command did not finish in {PROBE_SECONDS:g} s") from None
    return process.returncode, complaint.decode(errors="replace").strip().rpartition("\n")[2][:300]
