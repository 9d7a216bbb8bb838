"""A thread's state, and the one fold that builds it for live use, resume and fork."""

from collections.abc import Iterable
from typing import Any, assert_never

from msgspec import Struct, field

from moorage.domain import events as e
from moorage.domain.items import AddedItem, AgentMessage, Call, Compaction, Item, McpCall, ToolSearch, UserMessage
from moorage.domain.settings import ClientTool, ThreadSettings

PREVIEW_LENGTH = 500
CHARACTERS_PER_TOKEN = 4
_MOST_RECENT_TOOLS = 200
_NO_USAGE = e.Usage()
_NEW_GENERATION = {e.TurnStarted, e.SettingsChanged, e.EditorServersChanged, e.TurnsReverted}
_NEW_REVISION = {e.TurnEnded, e.ThreadNamed, e.ThreadArchived}
_NOT_UPDATES = {e.ThreadNamed, e.ThreadArchived, e.Mutated, e.EditorServersChanged}


class Summary(Struct, frozen=True, kw_only=True):
    """What a list of threads shows of one."""

    id: str
    cwd: str
    model: str
    provider: str
    source: str
    forked_from: str | None
    preview: str
    created_ms: int
    updated_ms: int
    has_turns: bool
    name: str | None = None
    is_archived: bool = False
    is_ephemeral: bool = False
    waiting: int = 0


class Turn(Struct):
    """One run of the agent, from an input to its last reply, with the items that it made."""

    id: str
    started_ms: int
    items: dict[str, Item] = field(default_factory=dict)
    outcome: e.Outcome | None = None
    error: str | None = None
    ended_ms: int | None = None
    reviews: bool = False
    generation: int = 0
    usage: e.Usage = _NO_USAGE
    added: dict[int, list[AddedItem]] = field(default_factory=dict)
    """What clients have added for the model, by the number of the turn's items that come before it."""


class ThreadState(Struct):
    """All that a thread's events add up to. Only the functions of this module apply events to it.

    At most one turn is `active`, and the `open_items` are that turn's. Input waits in two queues: `queued` joins the
    running turn at its next step, and `waiting` gets turns of its own. `revision` and `generation` count changes, so
    that a client can fence a request.
    """

    id: str
    settings: ThreadSettings
    source: str
    forked_from: str | None
    lineage: str
    created_ms: int
    updated_ms: int
    seq: int
    client_tools: tuple[ClientTool, ...] = ()
    is_ephemeral: bool = False
    request_digest: str | None = None
    is_archived: bool = False
    name: str | None = None
    preview: str = ""
    added: list[AddedItem] = field(default_factory=list)
    """Before the first turn."""
    reverted: dict[str, Turn] = field(default_factory=dict)
    """Kept for viewers that are still reading those turns' events."""
    usage: e.Usage = field(default_factory=e.Usage)
    turns: dict[str, Turn] = field(default_factory=dict)
    active: Turn | None = None
    open_items: dict[str, Item] = field(default_factory=dict)
    item_ids: set[str] = field(default_factory=set)
    queued: dict[str, UserMessage] = field(default_factory=dict)
    questions: dict[int, e.Question] = field(default_factory=dict)
    asked_ms: dict[int, int] = field(default_factory=dict)
    was_approval: dict[int, bool] = field(default_factory=dict)
    """For every question that was ever asked."""
    grants: set[str] = field(default_factory=set)
    recent_tools: tuple[str, ...] = ()
    """The MCP tools that the model has found or called, the latest first."""
    context_tokens: int = 0
    """The model's last count, and a guess for what has been added since."""

    revision: int = 0
    generation_seqs: list[int] = field(default_factory=list)
    """Where in the log each generation began."""
    mutations: dict[str, e.Mutated] = field(default_factory=dict)
    admissions: dict[str, e.InputAdmitted] = field(default_factory=dict)
    admission_keys: dict[str, str] = field(default_factory=dict)
    waiting: dict[str, UserMessage] = field(default_factory=dict)
    editor_digest: str | None = None
    editor_names: tuple[str, ...] = ()
    frozen_tools: dict[str, dict[str, Any]] = field(default_factory=dict)
    checkpoint_seq: int = 0
    """How far the log went when this state was last stored whole."""

    @property
    def generation(self) -> int:
        return len(self.generation_seqs)

    def turn(self, turn_id: str) -> Turn:
        """Finds a turn by its id, even one that has been reverted."""
        return self.turns.get(turn_id) or self.reverted[turn_id]

    @property
    def status(self) -> e.Status:
        if self.questions:
            is_approval = any(isinstance(each, e.Approval) for each in self.questions.values())
            return "waiting_for_approval" if is_approval else "waiting"
        if self.active:
            return "active"
        last = next(reversed(self.turns.values()), None)
        return "failed" if last and last.outcome == "failed" else "idle"


def fold(thread_id: str, records: Iterable[e.Record]) -> ThreadState:
    """Builds a thread's state from its whole log."""
    rest = iter(records)
    first = next(rest)
    created = first.event
    assert isinstance(created, e.ThreadCreated)
    state = ThreadState(
        thread_id,
        created.settings,
        created.source,
        created.forked_from,
        created.lineage or thread_id,
        first.at_ms,
        first.at_ms,
        first.seq,
        created.client_tools,
        created.is_ephemeral,
        created.request_digest,
    )
    apply_all(state, rest)
    return state


def apply(state: ThreadState, record: e.Record) -> None:
    apply_all(state, (record,))


def apply_all(state: ThreadState, records: Iterable[e.Record]) -> None:
    """Changes `state` by each record in turn.

    A long thread spends its loading here, so the commonest events come first, and no pattern is tried on them.
    """
    turns, open_items = state.turns, state.open_items
    for record in records:
        state.seq, event = record.seq, record.event
        if record.at_ms > state.updated_ms:
            state.updated_ms = _updated(state.updated_ms, record)
        if type(event) is e.ItemStarted:
            item = event.item
            open_items[item.id] = turns[event.turn_id].items[item.id] = item
            state.item_ids.add(item.id)
            if state.queued:
                state.queued.pop(item.id, None)
            if not state.preview:
                state.preview = _preview(item)
        elif type(event) is e.ItemCompleted:
            item = turns[event.turn_id].items[event.item.id] = event.item
            del open_items[item.id]
            if type(item) is not AgentMessage:
                _count(state, item)
        elif type(event) is e.UsageReported:
            turn = turns[event.turn_id]
            turn.usage = event.last if turn.usage is _NO_USAGE else turn.usage + event.last
            state.usage, state.context_tokens = event.total, event.last.input + event.last.output
        else:
            _apply_change(state, record)


def _count(state: ThreadState, item: Item) -> None:
    state.context_tokens = _tokens_after(state.context_tokens, item)
    latest = (item.name,) if type(item) is McpCall else item.found if type(item) is ToolSearch else ()
    if latest and latest != state.recent_tools[: len(latest)]:
        state.recent_tools = tuple(dict.fromkeys((*latest, *state.recent_tools)))[:_MOST_RECENT_TOOLS]


def _apply_change(state: ThreadState, record: e.Record) -> None:
    if moves_generation(record.event):
        state.generation_seqs.append(record.seq)
    state.revision += _moves_revision(record.event)
    match event := record.event:
        case e.TurnStarted():
            turn = Turn(event.turn_id, record.at_ms, reviews=event.reviews, generation=state.generation)
            state.active = state.turns[event.turn_id] = turn
            state.waiting.pop(event.turn_id, None)
        case e.TurnEnded():
            turn = state.turns[event.turn_id]
            turn.outcome, turn.error, turn.ended_ms = event.outcome, event.error, record.at_ms
            state.active = None
        case e.ThreadCreated() | e.SettingsChanged():
            state.settings = event.settings
        case e.ThreadNamed():
            state.name = event.name
        case e.ThreadArchived():
            state.is_archived = event.is_archived
        case e.TurnsReverted():
            ids = list(state.turns)
            state.reverted |= {each: state.turns.pop(each) for each in ids[ids.index(event.first_turn_id) :]}
            state.context_tokens = 0
        case e.ContextAdded():
            last = next(reversed(state.turns.values()), None)
            (last.added.setdefault(len(last.items), []) if last else state.added).extend(event.items)
        case e.EditorServersChanged():
            state.editor_digest, state.editor_names, state.frozen_tools = event.digest, event.names, {}
        case e.ToolsFrozen():
            state.frozen_tools |= event.tools
        case e.InputAdmitted():
            state.admissions[event.admission_id], state.admission_keys[event.key] = event, event.admission_id
            state.waiting[event.admission_id] = event.message
            state.preview = state.preview or _preview(event.message)
        case e.InputWithdrawn():
            del state.waiting[event.admission_id]
        case e.Mutated():
            state.mutations[event.key], state.revision = event, event.revision
        case e.InputQueued():
            state.queued[event.message.id] = event.message
        case e.QuestionAsked():
            state.questions[event.question.id] = event.question
            state.asked_ms[event.question.id] = record.at_ms
            state.was_approval[event.question.id] = isinstance(event.question, e.Approval)
        case e.QuestionResolved():
            question = state.questions.pop(event.question_id)
            del state.asked_ms[question.id]
            if event.action == "accept_for_thread" and isinstance(question, e.Approval):
                state.grants.update(question.grants)
        case e.ItemStarted() | e.ItemCompleted() | e.UsageReported():
            pass  # `apply_all` has dealt with these
        case _:
            assert_never(event)


def summarise(state: ThreadState, pending: Iterable[e.Record] = ()) -> Summary:
    """Gives the summary that will hold once `pending` is applied, so that both can be stored in one transaction."""
    settings, preview, updated_ms, has_turns = state.settings, state.preview, state.updated_ms, bool(state.turns)
    name, is_archived, waiting = state.name, state.is_archived, set(state.waiting)
    for record in pending:
        updated_ms = _updated(updated_ms, record)
        match record.event:
            case e.ThreadNamed():
                name = record.event.name
            case e.ThreadArchived():
                is_archived = record.event.is_archived
            case e.SettingsChanged(settings=changed):
                settings = changed
            case e.InputAdmitted(message=message):
                waiting.add(record.event.admission_id)
                preview = preview or _preview(message)
            case e.InputWithdrawn():
                waiting.remove(record.event.admission_id)
            case e.TurnStarted():
                has_turns = True
                waiting.discard(record.event.turn_id)
            case e.ItemStarted(item=item):
                preview = preview or _preview(item)
    return Summary(
        id=state.id,
        cwd=settings.cwd,
        model=settings.model,
        provider=settings.provider,
        source=state.source,
        forked_from=state.forked_from,
        preview=preview,
        created_ms=state.created_ms,
        updated_ms=updated_ms,
        has_turns=has_turns or bool(state.reverted or state.admissions or waiting),
        waiting=len(waiting),
        name=name,
        is_archived=is_archived,
        is_ephemeral=state.is_ephemeral,
    )


def moves_generation(event: e.Event) -> bool:
    """Tells whether an event begins a new generation: a new turn, or a change to what the next turn runs with."""
    return type(event) in _NEW_GENERATION or (type(event) is e.ToolsFrozen and bool(event.changed))


def _moves_revision(event: e.Event) -> bool:
    return type(event) in _NEW_REVISION or (type(event) is not e.TurnStarted and moves_generation(event))


def _updated(updated_ms: int, record: e.Record) -> int:
    """Gives the time of the thread's last update after a record. Renaming or archiving does not reorder a list."""
    return record.at_ms if record.at_ms > updated_ms and type(record.event) not in _NOT_UPDATES else updated_ms


def _tokens_after(tokens: int, item: Item) -> int:
    if type(item) is Compaction:
        return tokens if item.summary is None else 0
    added = item.output if isinstance(item, Call) else item.text if type(item) is UserMessage else ""
    return tokens + len(added) // CHARACTERS_PER_TOKEN


def _preview(item: Item) -> str:
    return item.text[:PREVIEW_LENGTH] if isinstance(item, UserMessage) else ""
