"""What a backend is, and what all of them share."""

import os
from collections.abc import Mapping, Sequence
from typing import Protocol

from moorage.sandbox.paths import WRITE, access_to
from moorage.sandbox.policy import Confinement

_LOADS_CODE = ("LD_", "DYLD_", "GCONV_PATH", "LOCPATH", "PYTHONEXECUTABLE", "__PYVENV_LAUNCHER__", "SHELLOPTS", "PERL")


class Backend(Protocol):
    """One of the system's ways to confine a command."""

    name: str
    confines_sockets: bool
    """Whether unix sockets can be allowed in one directory. Otherwise a command has none."""

    def wrap(self, argv: Sequence[str], cwd: str, confinement: Confinement) -> list[str]:
        """The command line that runs `argv` confined; its first word is an absolute path. Raises SandboxError."""

    def caveats(self, confinement: Confinement) -> list[str]:
        """Sentences for the user on where this backend falls short of the confinement."""


def shield(argv: Sequence[str], env: Mapping[str, str], confinement: Confinement) -> tuple[list[str], dict[str, str]]:
    """The argv to wrap and the environment to start the result with. The command still sees all of `env`.

    A wrapper starts unconfined, and the dynamic loader obeys LD_LIBRARY_PATH and its kin before any of its code runs.
    They often name the workspace, if only by a stray colon, so they are held back until the sandbox is in force. So
    are names that a shell would drop or take for functions.
    """
    held = {name: value for name, value in env.items() if name.startswith(_LOADS_CODE) or not name.isidentifier()}
    outer = {name: value for name, value in env.items() if name not in held}
    # Some Pythons cannot start without their part of it.
    libraries = [os.path.realpath(each) for each in held.get("LD_LIBRARY_PATH", "").split(":") if os.path.isabs(each)]
    if safe := [each for each in libraries if "$" not in each and not confinement.may_write(each)]:
        outer["LD_LIBRARY_PATH"] = ":".join(safe)
    settings = [f"{name}={value}" for name, value in held.items()]
    return through_env(["--", *settings], argv) if held else list(argv), outer


def through_env(arguments: Sequence[str], argv: Sequence[str]) -> list[str]:
    """The command line that runs `argv` behind /usr/bin/env with these arguments."""
    # env would take a program with "=" in its name for a variable.
    relay = ["/bin/sh", "-c", 'exec "$@"', "sh"] if "=" in argv[0] else []
    return ["/usr/bin/env", *arguments, *relay, *argv]


def absent_caveats(confinement: Confinement) -> list[str]:
    """The caveats of a backend that can protect only what exists."""
    rules = dict(confinement.rules)
    return [
        f"{path} does not exist, so one command can create it against the permission profile. Create it yourself."
        for path, _ in confinement.absent
        if access_to(path, rules) == WRITE
    ]


def common_caveats(confinement: Confinement) -> list[str]:
    """The caveats that hold under every backend."""
    found = []
    if confinement.own_code:
        found.append(
            f"moorage runs from {confinement.own_code}, which commands can write, so they can change what it runs "
            "outside the sandbox. Install it outside the workspace."
        )
    if confinement.enclosing_plugin:
        found.append(
            f"The workspace is read-only, as it is part of the plugin at {confinement.enclosing_plugin}, which runs "
            "outside the sandbox. Work in a copy, or set enabled = false for that plugin."
        )
    return found
