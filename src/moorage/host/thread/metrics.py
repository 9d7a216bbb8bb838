"""What the metrics count of a thread's events."""

from msgspec.structs import asdict

from moorage.domain.events import Event, TurnEnded, UsageReported
from moorage.domain.state import ThreadState
from moorage.runtime.metrics import Metrics


def count_event(metrics: Metrics, state: ThreadState, event: Event) -> None:
    if isinstance(event, UsageReported):
        for kind, tokens in asdict(event.last).items():
            metrics.tokens.add(tokens, kind)
    elif isinstance(event, TurnEnded):
        turn = state.turns[event.turn_id]
        metrics.turns_ended.add(1, event.outcome)
        metrics.turns.add(max(0, (turn.ended_ms or 0) - turn.started_ms) / 1000, event.outcome)
