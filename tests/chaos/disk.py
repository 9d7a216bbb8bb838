"""Taking a site's room away, and giving it back. The machine's own disk is never filled."""

import os
import resource
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress

UNSHARE = ("unshare", "--map-root-user", "--mount")
_OURS = "MOORAGE_CHAOS_NAMESPACE"
_UNLIMITED = resource.RLIM_INFINITY


def can_mount():
    try:
        trial = subprocess.run([*UNSHARE, "mount", "-t", "tmpfs", "trial", sys.prefix], capture_output=True)
    except OSError:
        return False
    return trial.returncode == 0


def enter_namespace():
    """Runs this program again in a mount namespace of its own, if it can. Clients must be in their daemon's."""
    if _OURS not in os.environ and can_mount():
        os.execvpe(UNSHARE[0], [*UNSHARE, *sys.orig_argv], os.environ | {_OURS: "1"})


def under(site):
    return Tmpfs(site.home) if _OURS in os.environ else SizeLimit(site)


class Tmpfs:
    name = "tmpfs"

    def __init__(self, home):
        self._home, self._ballast = home, home / "ballast"
        self._mount("size=2g")

    def fill(self):
        """It is shrunk first, so that filling it takes little memory."""
        with suppress(sqlite3.Error), closing(sqlite3.connect(self._home / "threads.db", timeout=0.2)) as database:
            database.execute("PRAGMA wal_checkpoint(TRUNCATE)")  # or SQLite would have megabytes to write over
        usage = os.statvfs(self._home)
        self._mount(f"remount,size={(usage.f_blocks - usage.f_bfree) * usage.f_frsize + (16 << 20)}")
        with suppress(OSError), self._ballast.open("wb", buffering=0) as ballast:
            while True:
                ballast.write(bytes(1 << 20))

    def free(self):
        self._ballast.unlink(missing_ok=True)
        self._mount("remount,size=2g")

    def close(self):
        subprocess.run(["umount", "--lazy", self._home], check=True)

    def _mount(self, options):
        subprocess.run(["mount", "--options-mode=ignore", "-t", "tmpfs", "-o", options, "home", self._home], check=True)


class SizeLimit:
    """The running daemon can write to no file. Its successor can."""

    name = "RLIMIT_FSIZE"

    def __init__(self, site):
        self._site = site

    def fill(self):
        self._limit(self._site.pids("daemon"), 0)

    def free(self):
        self._limit(self._site.processes(), _UNLIMITED)

    def close(self):
        """The limit ends with its processes."""

    def _limit(self, pids, size):
        for pid in pids:
            with suppress(OSError):
                resource.prlimit(pid, resource.RLIMIT_FSIZE, (size, _UNLIMITED))
