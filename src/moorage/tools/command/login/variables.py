"""Putting a login's variables together with a client's."""

import os
import re
from collections.abc import Callable, Collection, Mapping

from moorage.process.child import Program

_SYSTEM = ("/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin")
_ABSOLUTE = re.compile(r"""/[^\s:;,"']*""")
_RELATIVE = re.compile(r"(^|[\s:=])\.\.?/")
_SEARCHED = ("PATH", "BASH_ENV", "CLASSPATH", "LD_LIBRARY_PATH", "NODE_PATH", "PERL5LIB", "PYTHONPATH", "RUBYLIB")
_HELD = "MOORAGE_LOGIN_"


def merged(client: Mapping[str, str], login: Mapping[str, str]) -> dict[str, str]:
    """The client's variables win, and its PATH keeps its order.

    The directories that the login puts before the system's come before them here too, but after the client's own.
    """
    own, theirs = (env["PATH"].split(":") if env.get("PATH") else [] for env in (client, login))
    ahead = theirs[: theirs.index("/usr/bin")] if "/usr/bin" in theirs else theirs
    place = next((index for index, each in enumerate(own) if each in _SYSTEM), len(own))
    new = [each for each in dict.fromkeys(theirs) if each and each not in own]
    first = [each for each in new if each in ahead]
    path = [*own[:place], *first, *own[place:], *(each for each in new if each not in first)]
    return {**login, **client} | ({"PATH": ":".join(path)} if new else {})


def without_writable(login: Mapping[str, str], is_writable: Callable[[str], bool]) -> dict[str, str]:
    """Leaves out what could make a program run a writable file, such as a directory of PATH or a BASH_ENV."""
    kept = {}
    for name, value in login.items():
        if name in _SEARCHED:
            if safe := [each for each in value.split(":") if os.path.isabs(each) and not is_writable(each)]:
                kept[name] = ":".join(safe)
        elif not _RELATIVE.search(value) and not any(map(is_writable, _paths_in(value))):
            kept[name] = value
    return kept


def _paths_in(value: str) -> list[str]:
    return _ABSOLUTE.findall(value) + [value] * os.path.isabs(value)


def held_back(program: Program, names: Collection[str]) -> Program:
    """Gives these variables other names until the program starts, so that they cannot steer its sandbox's wrapper."""
    env = {_HELD + name if name in names else name: value for name, value in program.env.items()}
    lines = [f'export {name}="${{{name}-${_HELD}{name}}}"; unset {_HELD}{name}' for name in names]
    argv = ("/bin/sh", "-c", "\n".join([*lines, 'exec "$@"']), "sh", *program.argv)
    return program._replace(executable=argv[0], argv=argv, env=env) if names else program
