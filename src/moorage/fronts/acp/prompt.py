"""One `session/prompt` that waits for its stop reason."""

import asyncio

from moorage.domain import events as e
from moorage.runtime.tasks import settle
from moorage.wire.acp import LOGIN_NEEDED
from moorage.wire.codec import valid_text
from moorage.wire.jsonrpc import RequestId, RpcError
from moorage.wire.mcp import JsonObject

FAILED = "max_turn_requests"
"""ACP has no stop reason for a failure. Of those that it has, only this one claims neither a success nor a cause."""
LOST = (
    "The moorage daemon stopped during this turn, and what the turn had done so far may have taken effect. "
    "A prompt that was still queued will run, so do not send that again."
)


class Prompt:
    """Follows a prompt's turn, and settles `reply` with the stop reason and the usage."""

    def __init__(self, request_id: RequestId | None) -> None:
        self.request_id = request_id
        self.turn_id: str | None = None
        """Known once the thread has taken it."""
        self.is_cancelled = self._needs_login = False
        self.is_asking = False
        """Whether its slash command waits for the user's answer."""
        self.plan: str | None = None
        """What its turn has proposed."""
        self._failure = FAILED
        self._usage = e.Usage()
        self.reply: asyncio.Future[JsonObject] = asyncio.get_running_loop().create_future()

    def follow(self, event: e.UsageReported | e.CutOff | e.KeyRefused | e.TurnEnded | e.LogLost) -> None:
        match event:
            case e.UsageReported():
                self._usage += event.last
            case e.CutOff():
                self._failure = "refusal" if event.is_refusal else "max_tokens" if event.is_for_length else FAILED
            case e.KeyRefused():
                self._needs_login = True
            case e.TurnEnded() if self._needs_login and event.error and not self.is_cancelled:
                advice = "Correct the key where it is set, or store another with `moorage login`."
                settle(self.reply, RpcError(LOGIN_NEEDED, valid_text(f"{event.error}\n{advice}")))
            case e.TurnEnded():
                reasons = {"completed": "end_turn", "interrupted": "cancelled"}
                self.end(reasons.get(event.outcome, self._failure), event.error)
            case e.LogLost():
                self.end(FAILED, event.message)

    def sequel(self) -> "Prompt":
        """Makes the prompt for a further turn that answers the same request, and so counts on from this one."""
        prompt = Prompt(self.request_id)
        prompt._usage, prompt.is_cancelled = self._usage, self.is_cancelled
        return prompt

    def end(self, reason: str, error: str | None = None) -> None:
        if self.is_cancelled:
            reason = "cancelled"
        settle(self.reply, result(reason, error) | _spent(self._usage))


def result(reason: str, error: str | None = None) -> JsonObject:
    """Makes a prompt's reply. A user finds the cause of a failure in the transcript, and a program in `_meta`."""
    return {"stopReason": reason, **({"_meta": {"moorage/error": valid_text(error)}} if error else {})}


def _spent(usage: e.Usage) -> JsonObject:
    counts = {
        "totalTokens": usage.input + usage.output,
        "inputTokens": usage.input,
        "outputTokens": usage.output,
        "thoughtTokens": usage.reasoning_output,
        "cachedReadTokens": usage.cached_input,
    }
    return {"usage": counts} if usage != e.Usage() else {}
