"""What a fork takes over from its parent."""

from collections.abc import Sequence

from moorage.domain import events as e
from moorage.domain.commands import expect_known
from moorage.domain.errors import InvalidInputError
from moorage.domain.state import ThreadState

_PARENTS_OWN = (
    e.ThreadCreated
    | e.SettingsChanged
    | e.ThreadNamed
    | e.ThreadArchived
    | e.EditorServersChanged
    | e.ToolsFrozen
    | e.InputAdmitted
    | e.InputWithdrawn
    | e.Mutated
)


def inherited(
    state: ThreadState, records: Sequence[e.Record], last_turn_id: str | None, before_turn_id: str | None = None
) -> list[e.Record]:
    """Picks the records that a fork starts with.

    They are all the parent's turns, those up to the end of one, or those before one; and its editor's servers as they
    are now.
    """
    if (turn_id := last_turn_id or before_turn_id) is not None:
        if last_turn_id and (turn_id not in state.turns or state.turns[turn_id].outcome is None):
            raise InvalidInputError(f"this thread has no finished turn {turn_id}; thread/read lists its turns")
        expect_known(state, turn_id)
        edge = e.TurnEnded if last_turn_id else e.TurnStarted
        at = next(n for n, each in enumerate(records) if isinstance(each.event, edge) and each.event.turn_id == turn_id)
        records = records[: at + bool(last_turn_id)]
    servers = [e.EditorServersChanged(state.editor_digest, state.editor_names)] if state.editor_digest else []
    past = [record for record in records if not isinstance(record.event, _PARENTS_OWN)]
    return [*past, *(e.Record(0, state.updated_ms, event) for event in servers)]
