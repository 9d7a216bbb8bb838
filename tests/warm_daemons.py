"""Daemons that are forked from a process that has done their imports, which are most of the cost of a test.

Each is a new process with a home of its own, set up by the code that a client would run. Only the exec is left out.
"""

import gc
import json
import os
import pkgutil
import signal
import subprocess
import sys
from contextlib import suppress
from importlib import import_module

from moorage.client import launch
from moorage.domain.errors import DaemonError

_LOADED_ON_DEMAND = ("daemon", "fronts", "host", "agent", "tools", "pool", "providers", "sandbox")


class WarmDaemons:
    def __init__(self):
        self._parent = None

    def start(self, env):
        """Returns the pid, or 0 if the home cannot be had. Clients can connect at once."""
        if self._parent is None:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            command = [sys.executable, "-P", "-Xutf8", __file__]
            self._parent = subprocess.Popen(
                command, env={"LANG": env["LANG"]}, text=True, start_new_session=True, **pipes
            )
            self._parent.wait()
        print(json.dumps(env), file=self._parent.stdin, flush=True)
        return int(self._parent.stdout.readline())

    def close(self):
        if self._parent:
            self._parent.communicate()


def _import_the_daemon():
    gc.disable()
    import_module("aiohttp.web")
    for name in _LOADED_ON_DEMAND:
        package = import_module(f"moorage.{name}")
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            import_module(module.name)
    gc.freeze()


def _take_environment(env):
    os.environ.clear()
    os.environ.update(env)


def _run_here(_executable, argv, env):
    """In place of execve."""
    code, *arguments = argv[argv.index("-c") + 1 :]
    sys.argv = ["-c", *arguments]
    _take_environment(env)
    exec(code, {"__name__": "__main__"})
    sys.exit()


def _become_a_daemon(env):
    home, fds = env["MOORAGE_HOME"], None
    with suppress(DaemonError):  # the client will meet it too, and say so
        fds = launch._claim(home)
    print(os.getpid() if fds else 0, flush=True)
    if fds:
        os.setsid()
        _take_environment(env)
        os.execve = _run_here
        launch._detach(home, fds)
        launch._become_daemon(home, fds, "background")


def _serve():
    if os.fork():  # some tests count the children of their process
        return
    _import_the_daemon()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    for env in map(json.loads, sys.stdin):
        if os.fork() == 0:
            _become_a_daemon(env)
            return


if __name__ == "__main__":
    _serve()
