"""Rules that name a tool as mcp__SERVER__TOOL, as Claude Code's and Qwen Code's do, and hooks that guard a tool."""

import re
from collections.abc import Iterable, Iterator

from moorage.config.adopt.rules.limits import ServerLimits, ToolRule, Verdict
from moorage.config.adopt.rules.patterns import after
from moorage.config.adopt.rules.settings import Settings


def plain_name(name: str) -> str:
    """Returns a name as agents put it into a tool's name."""
    return re.sub(r"[^a-zA-Z0-9_-]", "_", name)


def add_permissions(limits: ServerLimits, settings: Settings, name: str, *, is_claudes: bool = False) -> None:
    limits.add(tool_rules(settings.texts("permissions", "deny"), name, Verdict.DENY, settings.origin))
    limits.add(tool_rules(settings.texts("permissions", "ask"), name, Verdict.ASK, settings.origin))
    add_hooks(limits, settings, "PreToolUse", f"mcp__{plain_name(name)}__", is_claudes=is_claudes)


def tool_rules(written: Iterable[str], name: str, verdict: Verdict, origin: str) -> Iterator[ToolRule]:
    for each in written:
        pattern, _, condition = each.strip().partition("(")
        pattern = pattern.removesuffix("__")
        if re.fullmatch(r"mcp__(?:(?!__).)+", pattern) or pattern == f"mcp__{name}":  # a whole server
            pattern += "" if pattern.endswith("*") else "__*"
        for prefix in {f"mcp__{name}__", f"mcp__{plain_name(name)}__"}:
            yield from (
                ToolRule(rest, verdict, origin, condition in ("", ")", "*)")) for rest in after(prefix, pattern)
            )


def add_hooks(limits: ServerLimits, settings: Settings, event: str, prefix: str, *, is_claudes: bool = False) -> None:
    """Adds a rule to ask about the tools that a hook was written for, since the hook is not copied with the server."""
    runs = "runs in moorage's threads only with `claude_hooks = true`" if is_claudes else "does not run in moorage"
    for hook in settings.parts("hooks", event):
        matcher = "".join(hook.texts("matcher"))
        if hook.has("hooks") and (matcher in ("", "*") or matcher.startswith(".*")) and "mcp" not in matcher:
            limits.note(f"The hook that {settings.origin} has before any tool {runs}.")
        elif hook.has("hooks") and (guarded := _guarded(matcher, prefix)):
            limits.add(ToolRule(pattern, Verdict.ASK, settings.origin) for pattern in guarded)
            limits.note(f"The hook that {settings.origin} has before its tools {runs}, so the copy asks about them.")


def _guarded(matcher: str, prefix: str) -> list[str]:
    """Reads a regular expression as patterns, with a star from the first place where it is more than a name."""
    is_plain = re.fullmatch(r"[\w|, -]+", matcher)
    found = re.findall(r"mcp[\w-]*", matcher)
    return [rest for each in found for rest in after(prefix, each if is_plain else f"{each}*")]
