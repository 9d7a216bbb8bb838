"""What a fork takes over from its parent."""

from msgspec.structs import replace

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


def fork_point(parent: ThreadState, last_turn_id: str | None, before_turn_id: str | None) -> int:
    """Gives the last record that a fork takes: of all the parent's turns, of one of them, or before one."""
    if last_turn_id:
        if last_turn_id not in parent.turns or parent.turns[last_turn_id].outcome is None:
            raise InvalidInputError(
                f"this thread has no finished turn {last_turn_id}; `moorage threads show --json` lists its turns"
            )
        return parent.turns[last_turn_id].last_seq
    if before_turn_id is not None:
        expect_known(parent, before_turn_id)
        return parent.turns[before_turn_id].first_seq - 1
    return parent.seq


def inherited(event: e.Event) -> e.Event | None:
    """Gives a parent's event as its fork has it, if it has it at all."""
    if isinstance(event, e.UsageReported) and not event.is_copied:
        return replace(event, is_copied=True)
    return None if isinstance(event, _PARENTS_OWN) else event


def editor_servers(parent: ThreadState) -> list[e.Event]:
    """Gives the event by which a fork has its parent's editor's servers, as they are now."""
    return [e.EditorServersChanged(parent.editor_digest, parent.editor_names)] if parent.editor_digest else []
