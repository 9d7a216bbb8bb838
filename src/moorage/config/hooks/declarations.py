"""Reading the hooks of one file. Codex and Claude Code nest them alike: events, groups with a matcher, handlers."""

import json
import re
import shlex
from collections.abc import Iterator, Sequence
from hashlib import sha256
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from moorage.config.layers import Layer
from moorage.config.table import Table
from moorage.domain.errors import ConfigError
from moorage.domain.hooks import snake_name

EVENTS = (
    *("PreModelRequest", "PostModelRequest", "PreToolUse", "PermissionRequest", "PostToolUse", "PreCompact"),
    *("PostCompact", "SessionStart", "SessionEnd", "UserPromptSubmit", "SubagentStart", "SubagentStop", "Stop"),
    "Interrupt",
)
"""Codex's events, in the order in which it lists their hooks."""
MOST_HOOKS = 100

_NOT_RUN = ("PreModelRequest", "PostModelRequest")
_NO_MATCHER = ("UserPromptSubmit", "Stop", "Interrupt")
_ADD_CONTEXT = ("PreToolUse", "PostToolUse", "SessionStart", "UserPromptSubmit", "SubagentStart")
_HURRIED = ("SessionEnd", "Interrupt")
_NO_EVENTS = ("state", "managed_dir", "windows_managed_dir", "description")
_BY_LETTERS = {event.lower(): event for event in EVENTS}
_NAMES = re.compile(r"[\w|]+", re.ASCII)
_LONGEST_MATCHER = 2000


class Hook(Struct, frozen=True, kw_only=True):
    """One handler of one event."""

    path: str
    source: str
    """Codex's word for where it comes from, such as user or project."""
    is_claudes: bool = False
    """It is from Claude Code's settings, so it is given that program's tool names and inputs."""
    directory: str | None = None
    """For a repository's hook: where its `.codex` or `.claude` lies."""
    trust: Literal["managed", "trusted", "untrusted", "modified"] = "trusted"
    key: str = ""
    event: str = ""
    matcher: str | None = None
    condition: str | None = None
    """Claude Code's `if`, such as Bash(git *)."""
    command: str = ""
    args: tuple[str, ...] | None = None
    """With these, `command` is a program, and no shell is used."""
    seconds: float = 600
    is_async: bool = False
    status_message: str | None = None
    context_tokens: int | None = None
    blocks_on_failure: bool = False
    digest: str = ""
    """The hash by which Codex trusts it."""
    scripts: tuple[tuple[str, str], ...] = ()
    """For a repository's hook: the real path and the digest of each script, as it was read for the trust."""
    is_enabled: bool = True
    fault: str | None = None
    """Why it could not run even if it were trusted, as a clause."""
    distrust: str | None = None
    """Why it is not trusted, and what would change that."""

    @property
    def runs(self) -> bool:
        return self.is_enabled and not self.fault and not self.distrust

    @property
    def line(self) -> str:
        return self.command if self.args is None else shlex.join([self.command, *self.args])

    def matches(self, names: Sequence[str]) -> bool:
        """Tells whether the matcher takes any of a subject's names."""
        if (matcher := (self.matcher or "").strip()) in ("", "*"):
            return True
        listed = re.sub(r"\s*[,|]\s*", "|", matcher)
        if any(name in listed.split("|") for name in names):
            return True
        return not _NAMES.fullmatch(listed) and any(re.search(matcher, name) for name in names)

    @property
    def may_match_slowly(self) -> bool:
        """The matcher repeats a group or has many choices, so it may backtrack for hours."""
        return bool(re.search(r"\)\s*[*+{]|(?:[*+?{(][^*+?{(]*){4}", self.matcher or ""))


def declared(hooks: Any, base: Hook) -> list[Hook]:
    """Reads a `hooks` table into copies of `base`. What is malformed becomes a hook with a fault."""
    if not hooks:
        return []
    if not isinstance(hooks, dict):
        return [unreadable(base, "`hooks` must give a list of groups under each event's name")]
    found = []
    for name in (*filter(hooks.__contains__, EVENTS), *(each for each in hooks if each not in EVENTS + _NO_EVENTS)):
        for hook in _of_event(name, hooks[name], base):
            found.append(hook)
            if len(found) > MOST_HOOKS:
                return [unreadable(base, f"it has more than the limit of {MOST_HOOKS} hooks")]
    return found


def table_in(document: dict[str, Any]) -> Any:
    """Gives the hooks of a hooks.json, also if the `hooks` around them was left out."""
    nested = next((each for key, each in document.items() if each and key.strip().lower() == "hooks"), None)
    return nested or {key: each for key, each in document.items() if _event(key) in EVENTS}


def unreadable(base: Hook, why: str) -> Hook:
    """Stands for the hooks of a file that cannot be read. It has no event."""
    return replace(base, fault=why.rstrip("."))


def _event(name: str) -> str:
    return _BY_LETTERS.get(re.sub("[-_ ]", "", name).lower(), name[:100])


def _of_event(name: str, groups: Any, base: Hook) -> Iterator[Hook]:
    event = _event(name)
    for outer, group in enumerate(groups if isinstance(groups, list) else [groups]):
        handlers = group.get("hooks") if isinstance(group, dict) else None
        for inner, handler in enumerate(handlers if isinstance(handlers, list) else [handlers]):
            hook = replace(base, event=event, key=f"{base.path}:{snake_name(event)}:{outer}:{inner}")
            try:
                if not isinstance(handler, dict):
                    raise ConfigError('its group needs "hooks", with a list of handlers')
                hook = replace(hook, is_async=handler.get("async") is True)
                if event not in EVENTS or event in _NOT_RUN:
                    raise ConfigError("moorage has no such event")
                values = {key: each for key, each in handler.items() if each is not None}
                values["matcher"] = group.get("matcher")
                yield _handler(hook, Table(values, [Layer(base.path, values)]))
            except ConfigError as error:
                yield replace(hook, fault=str(error).removeprefix(f"{base.path}: ").rstrip("."))


def _handler(hook: Hook, table: Table) -> Hook:
    if (kind := table.text("type") or "command") != "command":
        raise ConfigError(f"its type is {kind[:40]}, and moorage runs only those of the type command")
    if not (command := table.text("command") or "").strip():
        raise ConfigError("it has no `command`")
    if table.text("shell") not in (None, "bash"):
        raise ConfigError("moorage runs hooks only in a POSIX shell")
    is_hurried = hook.event in _HURRIED
    seconds = table.number("timeout", 1 if is_hurried else 600, most=3 if is_hurried else 86_400) or 1
    has_limit = "additionalContextLimit" in table and hook.event in _ADD_CONTEXT
    failure_key = "on_failure" if "on_failure" in table else "onFailure"
    hook = replace(
        hook,
        matcher=None if hook.event in _NO_MATCHER else _checked(table.text("matcher")),
        condition=table.text("if") if hook.is_claudes else None,
        command=command,
        args=table.texts("args") if hook.is_claudes and "args" in table else None,
        seconds=seconds,
        status_message=table.text("statusMessage"),
        context_tokens=int(table.number("additionalContextLimit", 0)) if has_limit else None,
        blocks_on_failure=table.choice(failure_key, ("continue", "block"), "continue") == "block",
    )
    return replace(hook, digest=_digest(hook), is_async=hook.is_async and hook.event != "SessionEnd")


def _checked(matcher: str | None) -> str | None:
    try:
        if matcher and len(matcher) > _LONGEST_MATCHER:
            raise ConfigError(f"its matcher has more than the limit of {_LONGEST_MATCHER} characters")
        if matcher and matcher.strip() != "*":
            re.compile(matcher.strip())
    except (re.error, RecursionError, OverflowError) as error:
        raise ConfigError(f"its matcher is no regular expression ({error})") from None
    return matcher


def _digest(hook: Hook) -> str:
    handler = {
        "type": "command",
        "command": hook.command,
        "timeout": int(hook.seconds),
        "async": hook.is_async,
        "statusMessage": hook.status_message,
        "additionalContextLimit": None if hook.context_tokens == 2500 else hook.context_tokens,
    }
    identity: dict[str, Any] = {} if hook.matcher is None else {"matcher": hook.matcher}
    identity |= {"event_name": snake_name(hook.event), "hooks": [{k: v for k, v in handler.items() if v is not None}]}
    text = json.dumps(identity, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    return f"sha256:{sha256(text.encode(errors='replace')).hexdigest()}"
