"""Running a program in an environment: another machine or a container, behind a launcher such as ssh.

ssh joins its arguments for a login shell to split again, and docker passes them as they are. The single word `sh`
means the same to both, so all the rest goes to that shell as a script on its input, where `ps` does not show it.
"""

import os
import re
from collections.abc import Mapping, Sequence
from shlex import quote
from typing import NamedTuple

NO_INPUT = "It must pass its input on: give docker or kubectl -i, and do not give ssh -n"
"""Why a launcher ends with success before its ready line: the shell was given no script."""

_READY = "moorage-environment-ready"
_SHELL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_ENV_NAME = re.compile(r"[A-Za-z0-9_.][A-Za-z0-9_.:-]*")
_LAUNCHER_VARIABLES = re.compile(
    r"SSH_(AUTH_SOCK|ASKPASS|ASKPASS_REQUIRE|SK_PROVIDER)|SSHPASS|KRB5(CCNAME|_CONFIG)|DISPLAY|WAYLAND_DISPLAY"
    r"|DOCKER_(HOST|CONTEXT|CONFIG|CERT_PATH|TLS|TLS_VERIFY|API_VERSION)|COMPOSE_(FILE|PROJECT_NAME|PROFILES)"
    r"|CONTAINER_(HOST|CONNECTION|SSHKEY)|CONTAINERS_(CONF|STORAGE_CONF)|CONTAINERD_(ADDRESS|NAMESPACE)"
    r"|KUBECONFIG|AWS_(PROFILE|REGION|DEFAULT_REGION|CONFIG_FILE|SHARED_CREDENTIALS_FILE)|AZURE_CONFIG_DIR"
    r"|CLOUDSDK_(CONFIG|ACTIVE_CONFIG_NAME|CORE_PROJECT)|LIMA_(HOME|INSTANCE)|(LXD|INCUS)_(DIR|CONF)"
    r"|XDG_(RUNTIME_DIR|CONFIG_HOME|DATA_HOME)|DBUS_SESSION_BUS_ADDRESS"
)

# The braces make the shell read all of it before it runs any. No signal tells the far side that the launcher has
# gone; only its input ends. So `cat` stands before the program to notice that, and both report on descriptor 5 to
# the loop at the end, which ends the program's process group.
# Each process is waited for, since a container's first process often leaves orphans as zombies.
_SCRIPT = """\
{
fail() { printf '%%s\\n' "$2" >&2; exit "$1"; }
strike() { kill "-$1" "-$pid" || kill "-$1" "$pid"; }
lasts() {
  tenths=$1; shift
  while "$@"; do [ "$((tenths -= 1))" -lt 0 ] && return 0; sleep 0.1 || sleep 1; done
  return 1
}
[ -t 0 ] && fail 1 'The launcher gives a terminal, which garbles messages. Take -t out of it.'
unset CDPATH
%(enter)s
exec 3<&0 4>&1
{
  exec 5>&1 >/dev/null
  { exec 2>/dev/null 4>&-; cat <&3 5>&- & echo "feeder $!" >&5; wait; echo closed >&5; } | {
    exec 3<&0
    set -- %(argv)s
    if command -v setsid >/dev/null; then set -- "$(command -v setsid)" "$@"
    elif [ -n "$BASH_VERSION" ]; then set -m
    fi
    (
      exec <&3 >&4 3<&- 4>&- 5>&-
%(prepare)s
      printf '%%s\\n' %(ready)s && exec "$@"
    ) &
    exec <&- 3<&- 4>&- 2>/dev/null
    echo "started $!" >&5
    wait "$!"
    echo "exited $?" >&5
  }
} | {
  exec >/dev/null 2>&1 3<&- 4>&-
  pid= feeder= closed= code= ended=
  while read -r event value; do
    case $event in started) pid=$value ;; feeder) feeder=$value ;; closed) closed=yes ;; exited) code=$value ;; esac
    [ -n "$pid" ] && [ -n "$feeder" ] && [ -n "$closed$code" ] && [ -z "$ended" ] || continue
    ended=yes
    if [ -n "$closed" ]; then lasts 10 kill -0 "$pid"; else kill "$feeder"; fi
    strike TERM && lasts 20 strike 0 && strike KILL
  done
  exit "${code:-1}"
}
exit
}
"""


class Passage(NamedTuple):
    """The way to start one program in an environment: a launcher's command, and the script for its shell."""

    argv: tuple[str, ...]
    """What to run locally. It holds no secret, and nothing of the program's."""
    script: bytes
    """To be written to its input first."""
    ready: bytes
    """Nothing else may be written until an output line ends with this: a shell reads ahead, and would swallow it."""

    def __repr__(self) -> str:
        return f"Passage(argv={self.argv!r})"

    def is_echo(self, line: bytes) -> bool:
        """Whether a line repeats the script. A launcher with a terminal prints it back, secrets and all."""
        return any(line.rstrip().endswith(own) for own in map(bytes.strip, self.script.splitlines()) if own)


def passage(
    launcher: Sequence[str], argv: Sequence[str], env: Mapping[str, str], cwd: str | None, workspace: str
) -> Passage:
    """Builds the command and the shell script that run `argv` through a launcher such as ssh.

    `env` is added to the environment's own variables. A leading ~ in the command or `cwd` is its home.
    """
    command = _command(argv[0])
    exports, wrapper = _variables(env)
    parts = {
        "enter": _enter(cwd, workspace),
        "argv": " ".join([*wrapper, command, *map(quote, argv[1:])]),
        "prepare": "\n".join([_check(argv[0], env.get("PATH")), *exports]),
        "ready": _READY,
    }
    script = _SCRIPT % parts
    if "\0" in script:
        script = "echo 'An argument or a variable holds a NUL character. Take it out.' >&2; exit 1\n"
    return Passage((*launcher, "sh"), os.fsencode(script), _READY.encode())


def launcher_env(client_env: Mapping[str, str]) -> dict[str, str]:
    """Returns what launchers need, beyond the standard variables, to find their agent, daemon or cluster."""
    return {name: value for name, value in client_env.items() if _LAUNCHER_VARIABLES.fullmatch(name)}


def _path(path: str) -> str:
    if path == "~" or path.startswith("~/"):
        return '"$HOME"' + quote(path[1:] or "/")
    return quote(f"./{path}" if path.startswith("-") else path)


def _command(command: str) -> str:
    return _path(command) if "/" in command or not command.startswith("-") else f'"$(command -v -- {quote(command)})"'


def _enter(cwd: str | None, workspace: str) -> str:
    enter_workspace = f"cd {_path(workspace)} 2>/dev/null"
    if not cwd:
        return enter_workspace
    is_relative = not (cwd == "~" or cwd.startswith(("/", "~/")))
    wanted = os.path.join(workspace, cwd) if is_relative else cwd
    message = f"The directory {wanted} does not exist in the environment. Create it there, or change `cwd`."
    return f"cd {_path(wanted)} 2>/dev/null || fail 1 {quote(message)}"


def _check(command: str, path: str | None) -> str:
    missing = f"The command {command} was not found in the environment. Install it there, or give its full path."
    if "/" not in command:
        search = "" if path is None else f"PATH={quote(path)}; "
        return f'({search}command -v -- {quote(command)}) >/dev/null || fail 127 {quote(missing)}" PATH is $PATH"'
    unfit = f"The command {command} is not an executable file in the environment. Run chmod +x on it there."
    file = _path(command)
    return f"[ -e {file} ] || fail 127 {quote(missing)}\n[ -f {file} ] && [ -x {file} ] || fail 126 {quote(unfit)}"


def _variables(env: Mapping[str, str]) -> tuple[list[str], list[str]]:
    """Returns the lines that set variables, and the words to put before the command for names a shell cannot set."""
    lines, renamed = [], []
    for index, (name, value) in enumerate(env.items()):
        if _SHELL_NAME.fullmatch(name):
            lines.append(f"export {name}={quote(value)}")
        elif _ENV_NAME.fullmatch(name):
            # `env -S` reads the value from another variable, which keeps it off env's command line.
            lines.append(f"export MOORAGE_VALUE_{index}={quote(value)}")
            renamed.append(f"{name}=${{MOORAGE_VALUE_{index}}}")
        else:
            lines.append(f"fail 1 {quote(f'The variable {name!r} cannot be set in an environment. Rename it.')}")
    if not renamed:
        return lines, []
    message = "The environment's `env` has no -S, so variables' names may hold only letters, digits and _. Rename them."
    probe = f"env -S true 2>/dev/null || fail 1 {quote(message)}"
    return [probe, *lines], ['"$(command -v env)"', "-S", quote(" ".join(renamed))]
