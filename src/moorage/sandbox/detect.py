"""Finds a backend that really works here, by running a command in it."""

import asyncio
import os
import signal
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Literal

from moorage.domain.errors import SandboxError
from moorage.home import library_path
from moorage.runtime.clock import clock
from moorage.sandbox import seccomp, sockets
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
_NO_BWRAP = "there is no bwrap on PATH, outside the directories that commands can write"
_APPARMOR_SWITCH = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
_APPARMOR_SIGNS = ("setting up uid map", "RTM_NEWADDR", "RTM_NEWLINK")


class Backends:
    """Tries each backend once, and remembers which work."""

    def __init__(self, run_directory: Path) -> None:
        self._run_directory = run_directory
        self._probes: dict[str, asyncio.Future[tuple[Backend | str, float]]] = {}
        # One thread must not run a bwrap that another thread's commands could have written.
        self._writable = set(_ALWAYS_WRITABLE)
        self.has_worked = False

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
        # Every thread has a temporary directory, and one entry does for them all.
        self._writable.update(
            os.path.dirname(path) if path == confinement.private else path for path in confinement.paths(WRITE)
        )
        self._writable.discard("/")  # like an unconfined command, one that may write anywhere rules out no place
        reasons: list[str] = []
        fix = (
            "Use Linux 5.13 with Landlock enabled."
            if sys.platform == "linux"
            else "Run moorage outside any other sandbox."
        )
        for name in _candidates(wanted):
            outcome = await self._try(name, env)
            self.has_worked = self.has_worked or not isinstance(outcome, str)
            if isinstance(outcome, Landlock) and reasons:
                return outcome.standing_in(f"Landlock stands in for {reasons[0]}. {fix}")
            if not isinstance(outcome, str):
                return outcome
            if name == "bubblewrap":
                fix = _fix_for_bubblewrap(outcome)
            reasons.append(f"{name}: {outcome.rstrip('.')}")
        if wanted != "auto":
            fix += ' Or set sandbox_backend to "auto".'
        raise SandboxError(f"No sandbox works here ({'; '.join(reasons)}). {fix}")

    async def why_git_stays_closed(self, backend: Backend) -> str | None:
        """Why this backend cannot open git's data to one command, or None if it can."""
        if not isinstance(backend, Bubblewrap):
            return "only bubblewrap can do that"
        trial = replace(_TRIAL, git_data=("/",))
        if isinstance(outcome := await self._once("git", partial(_trial, backend, trial)), str):
            return f"that needs Linux 5.19, outside a container that supervises system calls ({outcome})"
        return None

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
            return _NO_BWRAP
        return await self._once(found, partial(_probe_bubblewrap, found, self._run_directory))

    async def _once(self, key: str, probe: Callable[[], Backend]) -> Backend | str:
        """Runs a probe, or returns its earlier outcome. A failure may pass or be fixed, so it is kept only briefly."""
        running = self._probes.get(key)
        if running is None or (running.done() and running.result()[1] <= clock.now()):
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


def _fix_for_bubblewrap(cause: str) -> str:
    if cause == _NO_BWRAP:
        return "Install bubblewrap with the system's package manager."
    with suppress(OSError):
        if any(sign in cause for sign in _APPARMOR_SIGNS) and _APPARMOR_SWITCH.read_text().strip() == "1":
            return (
                "AppArmor stops bubblewrap until its profile is loaded. Install the package apparmor-profiles, copy "
                "/usr/share/apparmor/extra-profiles/bwrap-userns-restrict to /etc/apparmor.d, and run "
                "`sudo apparmor_parser -r /etc/apparmor.d/bwrap-userns-restrict`."
            )
    return "Allow bubblewrap to create user namespaces and mount /proc, which a container or a sysctl may forbid."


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
        return str(error), clock.now() + RETRY_SECONDS


def _probe_bubblewrap(executable: str, run_directory: Path) -> Backend:
    try:
        resets = _run(["/usr/bin/env", "--default-signal=INT", "/bin/sh", "-c", ":"])[0] == 0
    except OSError:
        resets = False
    try:
        has_sockets = _run(list(sockets.ASK_FOR_ABI))[0] in range(sockets.FIRST_ABI, 100)
    except OSError:
        has_sockets = False
    return _trial(Bubblewrap(executable, run_directory, env_resets_signals=resets, confines_sockets=has_sockets))


def _probe_landlock() -> Backend:
    from moorage.sandbox.kernel import landlock_abi

    if not (abi := landlock_abi()):
        raise SandboxError("the kernel does not offer it; it needs Linux 5.13 with landlock among its security modules")
    return _trial(Landlock(abi))


def _trial(backend: Backend, confinement: Confinement = _TRIAL) -> Backend:
    code, complaint = _run(backend.wrap(["/bin/sh", "-c", f"exit {_TRIAL_CODE}"], "/", confinement))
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
        deadline = clock.now() + PROBE_SECONDS
        while (left := deadline - clock.now()) > 0:
            with suppress(subprocess.TimeoutExpired):  # which counts a stop too
                complaint = process.communicate(timeout=min(left, 1))[1]
                return process.returncode, complaint.decode(errors="replace").strip().rpartition("\n")[2][:300]
        with suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)
    raise SandboxError(f"a trial command did not finish in {PROBE_SECONDS:g} s")
