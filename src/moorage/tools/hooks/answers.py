"""What a hook's exit code and output mean. Nothing here does I/O."""

from typing import Any, NamedTuple

from msgspec import Struct

from moorage.config.hooks.declarations import Hook
from moorage.domain.hooks import HookEntry, HookStatus
from moorage.domain.state import CHARACTERS_PER_TOKEN
from moorage.process.child import describe_exit
from moorage.tools.output.excerpt import shorten
from moorage.wire.codec import decode_any, encode, valid_text
from moorage.wire.mcp import JsonObject, member

_LONGEST_TEXT = 10_000
_STOPS = ("Stop", "SubagentStop")
_CAN_BLOCK = ("PreToolUse", "PermissionRequest", "PostToolUse", "UserPromptSubmit", "PreCompact", *_STOPS)
_TEXT_IS_CONTEXT = ("SessionStart", "SubagentStart", "UserPromptSubmit")
_DECISIONS = {"allow": "allow", "approve": "allow", "ask": "ask", "deny": "block", "block": "block"}


class Subject(NamedTuple):
    """What hooks are run about."""

    names: tuple[str, ...]
    """A matcher has to take one of them."""
    fields: JsonObject
    """What the hook's input has besides the usual."""
    for_claudes: bool | None = None
    """True if it is only for Claude Code's hooks, and False if only for the others."""


class HookAnswer(Struct, kw_only=True):
    """What one run of a hook asks for."""

    decision: str | None = None
    """allow, ask or block."""
    reason: str = ""
    stop: str | None = None
    """Why the turn should end, if it should."""
    context: str = ""
    warning: str = ""
    error: str = ""
    new_input: JsonObject | None = None
    new_output: str | None = None

    @property
    def status(self) -> HookStatus:
        if self.stop:
            return "stopped"
        return "blocked" if self.decision == "block" else "failed" if self.error else "completed"

    @property
    def objection(self) -> str | None:
        """Why what the hook was asked about may not happen, if it may not."""
        return self.reason if self.decision == "block" else self.stop

    def entries(self) -> tuple[HookEntry, ...]:
        feedback = self.reason if self.decision == "block" and not self.error else ""
        every = (
            HookEntry("warning", self.warning),
            HookEntry("error", self.error),
            HookEntry("context", self.context),
            HookEntry("feedback", feedback),
            HookEntry("stop", self.stop or ""),
        )
        return tuple(each for each in every if each.text)


def failure(hook: Hook, what: str, *, blocks: bool = False) -> HookAnswer:
    """The answer of a hook that has failed. `what` continues "it ...". A failure never keeps a turn going."""
    error = _text(f"The hook in {hook.path} {what}.")
    if not (blocks or hook.blocks_on_failure) or hook.is_async or hook.event in _STOPS:
        return HookAnswer(error=error)
    if hook.event in _CAN_BLOCK:
        return HookAnswer(decision="block", reason=error, error=error)
    return HookAnswer(error=error, stop="The turn ends, since the hook has failed." if hook.blocks_on_failure else None)


def read_answer(hook: Hook, code: int, output: str, errors: str) -> HookAnswer:
    if code == 2 and hook.event in _CAN_BLOCK and not hook.is_async:
        return HookAnswer(decision="block", reason=_text(errors) or _text(output) or "It gave no reason.")
    if code:
        said = f" ({shorten(errors.strip(), 1000)})" if errors.strip() else ""
        return failure(hook, f"ended with {describe_exit(code)}{said}")
    text = output.lstrip("\ufeff").strip()
    # A shell's start-up file or a tool may have printed something before the answer.
    later = () if hook.event in _TEXT_IS_CONTEXT else (text[text.find("\n{") + 1 :], text.rpartition("\n")[2])
    for candidate in (text, *later):
        try:
            if candidate.startswith("{"):
                return _from_json(hook, decode_any(candidate))
        except ValueError:
            continue
    if text.startswith("{"):
        return failure(hook, "printed something that is not valid JSON")
    return HookAnswer(context=_context(hook, text) if hook.event in _TEXT_IS_CONTEXT else "")


def _from_json(hook: Hook, said: JsonObject) -> HookAnswer:
    specific = member(said, "hookSpecificOutput")
    permission = member(specific, "decision")
    answer = HookAnswer(
        context=_context(hook, specific.get("additionalContext") or said.get("additionalContext")),
        warning=_text(said.get("systemMessage")),
    )
    if hook.is_async:
        return answer
    given = (permission.get("behavior"), *(each.get("permissionDecision") for each in (specific, said)))
    decisions = {_DECISIONS.get(str(each).lower()) for each in (*given, said.get("decision")) if each}
    answer.decision = next((each for each in ("block", "ask", "allow") if each in decisions), None)
    if None in decisions and answer.decision != "block":
        return failure(hook, "gave a decision that is none of allow, ask, deny and block")
    if answer.decision == "block" and hook.event not in _CAN_BLOCK:
        return failure(hook, f"tried to block, which a {hook.event} hook cannot")
    reasons = (permission.get("message"), *(each.get("permissionDecisionReason") for each in (specific, said)))
    answer.reason = next(filter(None, map(_text, (*reasons, said.get("reason")))), "It gave no reason.")
    if said.get("continue") is False or (permission.get("interrupt") is True and answer.decision == "block"):
        answer.stop = _text(said.get("stopReason")) or "It has ended the turn."
    new_input = specific.get("updatedInput", permission.get("updatedInput"))
    if not isinstance(new_input, dict | None):
        return failure(hook, "gave an `updatedInput` that is no object", blocks=True)
    answer.new_input = new_input
    if (new := specific.get("updatedToolOutput", specific.get("updatedMCPToolOutput"))) is not None:
        answer.new_output = new if isinstance(new, str) else encode(new).decode()
    return answer


def _context(hook: Hook, value: Any) -> str:
    if hook.context_tokens is None:
        return _text(value)
    return _text(value, hook.context_tokens * CHARACTERS_PER_TOKEN or 1 << 20)


def _text(value: Any, longest: int = _LONGEST_TEXT) -> str:
    return shorten(valid_text(value.strip()), longest) if isinstance(value, str) else ""
