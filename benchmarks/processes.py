"""Where the programs under measurement are, and which processes belong to one of them."""

import json
import os
import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import psutil

ROOT = Path(__file__).resolve().parents[1]
INTEROP = ROOT / ".interop"
NODE_MODULES = INTEROP / "node_modules"
MOORAGE = str(Path(sys.executable).with_name("moorage"))
PATH = os.pathsep.join([str(INTEROP / "conda" / "bin"), str(INTEROP / "uv" / "bin"), os.environ["PATH"]])


def compile_moorage() -> None:
    """As pip does with what it installs, but for an editable checkout. Compiling at import costs time and memory."""
    subprocess.run([sys.executable, "-m", "compileall", "-q", ROOT / "src"], check=True)


def leave_the_network() -> None:
    """Starts this program again where only loopback is up, unless that is so already."""
    if [name for name, interface in psutil.net_if_stats().items() if interface.isup] != ["lo"]:
        launcher = ROOT / "tests" / "interop" / "only_loopback"
        os.execv(launcher, [launcher, sys.executable, *sys.orig_argv[1:]])


def family(started: Iterable[int], moorage_home: Path) -> set[psutil.Process]:
    """What was started, moorage's daemon, which detaches itself, and all of their descendants."""
    pids = list(started)
    with suppress(FileNotFoundError):
        pids.append(json.loads((moorage_home / "daemon.json").read_text())["pid"])
    return with_descendants(pids)


def with_descendants(pids: Iterable[int]) -> set[psutil.Process]:
    found = set()
    for pid in pids:
        with suppress(psutil.NoSuchProcess):
            root = psutil.Process(pid)
            found |= {root, *root.children(recursive=True)}
    return found


def megabytes(processes: Iterable[psutil.Process]) -> float:
    """Proportional set size, which counts a shared page once."""
    total = 0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            total += process.memory_full_info().pss
    return total / 1e6


def peak_megabytes(process: psutil.Process) -> float:
    """The highest resident size that it has had."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def kill(processes: Iterable[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.kill()
