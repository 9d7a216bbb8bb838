"""What each shell reads when a terminal opens, and how to make it print the variables that it then has."""

import os
import pwd
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

_PASSED = re.compile(r"HOME|USER|LOGNAME|LANG|LC_ALL|ZDOTDIR|SSH_AUTH_SOCK|XDG_(\w+_HOME|RUNTIME_DIR|\w+_DIRS)")
_SCENE = {
    "PATH": "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin",
    "TERM": "xterm",
    "HISTFILE": "/dev/null",  # or bash would cut the user's history to its default length
    "MOORAGE_READING_LOGIN": "1",
    # Start-up files open a multiplexer unless they seem to be in one.
    **dict.fromkeys(("TMUX", "STY", "ZELLIJ"), "/dev/null"),
}
_OF_THAT_SHELL = re.compile(r"_|COLUMNS|LINES|OLDPWD|PWD|PS\d|PROMPT_COMMAND|SHELL|SHLVL|SSH_AGENT_PID|TMP(DIR|PREFIX)")
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_LONGEST_VALUE = 64 << 10
_MARK = "moorage-login-" + os.urandom(8).hex()
_PRINT = f"echo {_MARK}-begin; /usr/bin/env -0; echo {_MARK}-end"

# A terminal on Linux has the profile from the desktop, and reads .bashrc itself. The alias prints the variables just
# before a start-up file replaces the shell, and the trap does so however else it ends.
_BASH = f"""\
exec 19>&1
__moorage() {{ unset HISTFILE; {{ {_PRINT}; }} >&19; }}
trap __moorage EXIT
alias exec='exec $(__moorage)'
[ -r /etc/profile ] && . /etc/profile
for __profile in ~/.bash_profile ~/.bash_login ~/.profile /dev/null; do [ -r "$__profile" ] && break; done
. "$__profile"; __moorage
grep -qs '^[^#]*bashrc' "$__profile" || . ~/.bashrc; __moorage
for __hook in "${{PROMPT_COMMAND[@]}}"; do eval "$__hook"; done; __moorage
"""
_SCRIPTS = {
    "bash": ("--noprofile", "--norc", "+o", "history", "-l", "-i", "-c", _BASH),
    "zsh": ("-l", "-i", "-c", f"unset HISTFILE; {_PRINT}; for hook in $precmd_functions; do $hook; done; {_PRINT}"),
    "fish": ("-l", "-i", "-c", f"{_PRINT}; emit fish_prompt; {_PRINT}"),
    "sh": ("-l", "-i", "-c", _PRINT),
}
INPUT = f"""\
# These lines are for a shell that a start-up file puts in the place of the first.
test -n "$ZSH_VERSION$FISH_VERSION" || /bin/sh -c '{_PRINT}'
test -n "$ZSH_VERSION" && exec /usr/bin/env "$ZSH_ARGZERO" -i -c '{_PRINT}'
test -n "$FISH_VERSION" && eval 'exec /usr/bin/env (status fish-path) -i -c "{_PRINT}"'
""".encode()


class LoginShell(NamedTuple):
    """A user's shell, with the few variables that it starts from. Clients that differ only in others share one."""

    path: str
    variables: tuple[tuple[str, str], ...]

    @classmethod
    def of(cls, client_env: Mapping[str, str]) -> "LoginShell":
        """For a shell that it does not know, bash stands in."""
        env = {name: value for name, value in sorted(client_env.items()) if _PASSED.fullmatch(name)}
        own = client_env.get("SHELL", "")
        with suppress(KeyError):
            user = pwd.getpwuid(os.geteuid())
            env, own = {"HOME": user.pw_dir, "USER": user.pw_name} | env, own or user.pw_shell
        known = [own] if re.fullmatch(r"/.*/(bash|zsh|fish)", own) else []
        path = next((each for each in [*known, "/bin/bash"] if os.access(each, os.X_OK)), "/bin/sh")
        return cls(path, tuple((env | _SCENE | {"SHELL": path}).items()))

    @property
    def home(self) -> str:
        return dict(self.variables).get("HOME") or "/"

    def argv(self, *, is_interactive: bool) -> tuple[str, ...]:
        return self.path, *(_SCRIPTS[os.path.basename(self.path)] if is_interactive else ("-l", "-c", _PRINT))

    def files(self) -> list[str]:
        """The user's usual start-up files, whether or not they exist."""
        env, name = dict(self.variables), os.path.basename(self.path)
        if name == "fish":
            folder = os.path.join(env.get("XDG_CONFIG_HOME") or f"{self.home}/.config", "fish")
            names = ["config.fish", "fish_variables"]
            with suppress(OSError):
                names += sorted(f"conf.d/{each}" for each in os.listdir(f"{folder}/conf.d"))
        elif name == "zsh":
            folder, names = env.get("ZDOTDIR") or self.home, [".zshenv", ".zprofile", ".zshrc", ".zlogin"]
        else:
            folder, names = self.home, [".bash_profile", ".bash_login", ".profile", ".bashrc"]
        return [os.path.join(folder, each) for each in names]


def printed_variables(output: bytes) -> dict[str, str] | None:
    """Gives the last whole list of variables in a shell's output, without those that concern only that shell."""
    before, end, _ = output.rpartition(f"{_MARK}-end\n".encode())
    _, begin, listed = before.rpartition(f"{_MARK}-begin\n".encode())
    if not (begin and end):
        return None
    pairs = (os.fsdecode(each).partition("=") for each in listed.split(b"\0") if len(each) < _LONGEST_VALUE)
    return {
        name: value
        for name, equals, value in pairs
        if equals and _NAME.fullmatch(name) and not _OF_THAT_SHELL.fullmatch(name)
        if name == "PATH" or name not in _SCENE
    }
