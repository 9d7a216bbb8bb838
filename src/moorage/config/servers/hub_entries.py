"""Entries whose command is `moorage hub`, and the server that one wraps."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from moorage.domain.settings import ServerDefinition
from moorage.domain.variables import STANDARD_VARIABLES

_LAUNCH_KEYS = ("command", "args", "env", "env_vars", "cwd")
_TAKES_A_VALUE = re.compile(r"-[cpCmsa]|--(name|env|config|profile|cd|model|sandbox|ask-for-approval|enable|disable)")
_WINDOW_VARIABLE = re.compile(
    r"_|PWD|OLDPWD|SHLVL|COLUMNS|LINES|COLORTERM|COLORFGBG|WINDOWID|WINDOW|STY|TTY|GPG_TTY|SSH_TTY|SECURITYSESSIONID"
    r"|TERM|TERM_(PROGRAM|PROGRAM_VERSION|SESSION_ID)|LC_TERMINAL(_VERSION)?|TMUX|TMUX_PANE|VTE_VERSION|ZED_TERM"
    r"|WT_(SESSION|PROFILE_ID)|VSCODE_(PID|IPC_HOOK|IPC_HOOK_CLI|GIT_IPC_HANDLE|NONCE)|MOORAGE_HOME"
    r"|(ITERM|KITTY|WEZTERM|ALACRITTY|KONSOLE|GNOME_TERMINAL|GHOSTTY|ZELLIJ|TERMINATOR|TILIX)(_\w+)?"
)


class HubCall(NamedTuple):
    """The arguments of `moorage hub`."""

    name: str | None = None
    env: tuple[str, ...] | None = None
    command: tuple[str, ...] = ()
    server: str | None = None
    search: bool = False


def hub_call(command: str, args: Sequence[str]) -> HubCall | None:
    """Parses a command line that runs `moorage hub`, directly or as `python -m moorage`. Any other gives None."""
    program, words = os.path.basename(command), list(args)
    if program.startswith("python") and words[:2] == ["-m", "moorage"]:
        words = words[2:]
    elif program != "moorage":
        return None
    end = words.index("--") if "--" in words else len(words)
    options: dict[str, list[str]] = {}
    plain: list[str] = []
    rest = iter(words[:end])
    for word in rest:
        flag, _, value = word.partition("=")
        if word.startswith("-"):
            options.setdefault(flag, []).append(next(rest, "") if _TAKES_A_VALUE.fullmatch(word) else value)
        else:
            plain.append(word)
    if plain[:1] != ["hub"]:
        return None
    return HubCall(
        name=options.get("--name", [""])[-1] or None,
        env=variable_names(options["--env"]) if "--env" in options else None,
        command=tuple(words[end + 1 :]),
        server=plain[1] if plain[1:] else None,
        search="--search" in options,
    )


def variable_names(lists: Sequence[str]) -> tuple[str, ...]:
    return tuple(name for each in lists for name in map(str.strip, each.split(",")) if name)


def passed_on(env: Mapping[str, str], wanted: Sequence[str] | None) -> dict[str, str]:
    """What a wrapped command gets of the relay's variables, given its `--env`."""
    if wanted is None:
        return {name: value for name, value in env.items() if not _WINDOW_VARIABLE.fullmatch(name)}
    return {name: value for name, value in env.items() if name in wanted or name in STANDARD_VARIABLES}


def unwrapped(server: ServerDefinition) -> ServerDefinition:
    """Gives the server that an entry for the hub wraps, so that threads and agents meet in one process.

    Any other server stays as it is.
    """
    call = hub_call(server.command, server.args)
    if call is None or server.environment:
        return server
    if not call.command:
        problem = (
            f"MCP server '{server.name}' is disabled. Its entry in {server.origin or 'the list'} runs `moorage hub`, "
            "which would contain itself. Only other agents need that entry; to silence this, give it enabled = false "
            "in moorage's config.toml."
        )
        return ServerDefinition(name=server.name, origin=server.origin, problem=problem)
    return unwrapped(replace(server, **_wrapped_launch(call, server.env, server.env_vars)))


def below_another(entry: dict[str, Any], above: dict[str, Any]) -> dict[str, Any]:
    """Gives `entry` as a stronger layer's should find it. That one speaks of the server, not of the hub before it."""
    if (call := _call_in(entry)) is None or ("args" in above and _call_in(entry | above)):
        return entry
    if not call.command:
        is_replaced = "command" in above or "url" in above
        return {key: value for key, value in entry.items() if key not in _LAUNCH_KEYS} if is_replaced else entry
    env, env_vars = entry.get("env", {}), entry.get("env_vars", [])
    if not isinstance(env, dict) or not isinstance(env_vars, list) or "environment_id" in entry:
        return entry
    inner = _wrapped_launch(call, env, env_vars)
    return entry | inner | {key: list(inner[key]) for key in ("args", "env_vars")}  # as a file has them


def _wrapped_launch(call: HubCall, env: Mapping[str, Any], env_vars: Sequence[Any]) -> dict[str, Any]:
    """What the hub would run, given the variables of its own entry."""
    passed = tuple(each for each in env_vars if each != "MOORAGE_HOME") if call.env is None else call.env
    return {"command": call.command[0], "args": call.command[1:], "env": passed_on(env, call.env), "env_vars": passed}


def _call_in(entry: dict[str, Any]) -> HubCall | None:
    command, args = entry.get("command"), entry.get("args")
    if not isinstance(command, str) or not isinstance(args, list):
        return None
    return hub_call(command.strip(), [str(each).lower() if isinstance(each, bool) else str(each) for each in args])
