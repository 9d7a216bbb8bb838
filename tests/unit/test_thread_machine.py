"""`decide` and `apply`, driven through generated histories of commands, legal or not."""

from collections import Counter
from copy import deepcopy
from itertools import count

import msgspec
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule
from msgspec.structs import replace

from moorage.agent.history import History
from moorage.domain import commands as c
from moorage.domain import events as e
from moorage.domain import items as i
from moorage.domain.errors import InvalidInputError
from moorage.domain.settings import Sandbox, ThreadSettings
from moorage.domain.state import apply, fold, summarise

SETTINGS = ThreadSettings(cwd="/w", model="m", provider="p", approval="never", sandbox=Sandbox("read-only"))
KINDS = [
    i.AgentMessage,
    i.Reasoning,
    i.Compaction,
    lambda ident: i.McpCall(id=ident, name="n", arguments="{}", server="s", tool="t"),
    lambda ident: i.CommandRun(id=ident, name="n", arguments="{}", command="ls", cwd="/w"),
]
mostly = st.sampled_from([True, True, True, False])


class ThreadMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.log = [e.Record(1, 0, e.ThreadCreated(SETTINGS, "exec"))]
        self.state = fold("t", self.log)
        self.numbers = count(1)
        self.accepted = []

    def submit(self, command):
        before = deepcopy(self.state)
        try:
            events = c.decide(self.state, command)
        except InvalidInputError:
            events = None
        assert self.state == before, "deciding changes nothing"
        records = [e.Record(seq, seq, event) for seq, event in enumerate(events or [], self.state.seq + 1)]
        foreseen = summarise(self.state, records)
        for record in records:
            apply(self.state, record)
        assert foreseen == summarise(self.state)
        self.log += records
        return events

    def turn_id(self, current):
        return self.state.active.id if current and self.state.active else next(iter(self.state.turns), "none")

    def events(self, kind):
        return [record.event for record in self.log if isinstance(record.event, kind)]

    def items(self, turn):
        return [self.log[place.seq - 1].event.item for place in turn.places.values()]

    @rule(model=st.sampled_from([None, "m", "other"]))
    def send_input(self, model):
        message = i.UserMessage(f"u{next(self.numbers)}", (i.Text("hello"),))
        if self.submit(c.StartTurn(f"t{next(self.numbers)}", message, model and replace(SETTINGS, model=model))):
            self.accepted.append(message)

    @rule(current=mostly)
    def take_input(self, current):
        self.submit(c.TakeInput(self.turn_id(current)))

    @rule(current=mostly, fresh=mostly, kind=st.sampled_from(KINDS))
    def begin_item(self, current, fresh, kind):
        ident = f"i{next(self.numbers)}" if fresh else min(self.state.item_ids, default="i")
        self.submit(c.BeginItem(self.turn_id(current), kind(ident)))

    @rule(current=mostly)
    def finish_items(self, current):
        items = [*self.state.open_items.values()][:1] or [i.AgentMessage(f"i{next(self.numbers)}", "whole")]
        done = [replace(item, status="completed", output="ok") if isinstance(item, i.Call) else item for item in items]
        self.submit(c.FinishItems(self.turn_id(current), done))

    @rule(in_turn=st.booleans(), current=mostly)
    def ask(self, in_turn, current):
        self.submit(c.Ask(e.Elicitation(next(self.numbers), self.turn_id(current) if in_turn else None, "s", {})))

    @rule(current=mostly)
    def steer(self, current):
        message = i.UserMessage(f"u{next(self.numbers)}", (i.Text("rather"),))
        if self.submit(c.Steer(self.turn_id(current), message)):
            self.accepted.append(message)

    @rule()
    def compact(self):
        self.submit(c.StartCompaction(f"t{next(self.numbers)}"))

    @rule()
    def review(self):
        message = i.UserMessage(f"u{next(self.numbers)}", (i.Text("review"),))
        if self.submit(c.StartReview(f"t{next(self.numbers)}", "it", message)):
            self.accepted.append(message)

    @rule()
    def run_users_command(self):
        item = i.CommandRun(id=f"i{next(self.numbers)}", name="", arguments="{}", command="ls", cwd="/w", by_user=True)
        assert self.submit(c.StartCommand(f"t{next(self.numbers)}", item, "ls", 1))

    @rule(command=st.sampled_from([c.Rename("a"), c.Rename(""), c.Archive(True), c.Archive(False)]))
    def amend(self, command):
        before = self.state.updated_ms
        self.submit(command)
        assert self.state.updated_ms == before

    @rule()
    def add_context(self):
        added = i.AgentMessage(f"a{next(self.numbers)}", "added")
        self.submit(c.AddContext((added,)))
        history = History()
        for record in self.log:
            history.apply(record.event)
        assert history.entries().count(added) == 1

    @rule(back=st.integers(1, 3))
    def revert(self, back):
        gone = list(self.state.turns.values())[-back:]
        if gone and self.submit(c.Revert(gone[0].id)):
            self.accepted = [each for each in self.accepted if all(each.id not in turn.places for turn in gone)]
            assert self.state.reverts[-1] == (gone[0].first_seq, self.state.seq)

    @invariant()
    def an_ended_review_is_closed(self):
        for turn in (turn for turn in self.state.turns.values() if turn.reviews and turn.outcome):
            assert [item.is_end for item in self.items(turn) if isinstance(item, i.ReviewMark)] == [False, True]

    @rule()
    def ask_approval(self):
        if calls := [item.id for item in self.state.open_items.values() if isinstance(item, i.Call)]:
            ident = next(self.numbers)
            self.submit(
                c.Ask(e.PatchApproval(id=ident, turn_id=self.turn_id(True), item_id=calls[0], grants=(str(ident),)))
            )

    @invariant()
    def only_accepting_for_the_thread_grants_anything(self):
        approvals = {each.question.id for each in self.events(e.QuestionAsked) if isinstance(each.question, e.Approval)}
        accepted = {each.question_id for each in self.events(e.QuestionResolved) if each.action == "accept_for_thread"}
        assert self.state.grants == set(map(str, approvals & accepted))

    @rule(last=st.booleans(), action=st.sampled_from(["accept", "accept_for_thread", "decline"]))
    def answer(self, last, action):
        if asked := self.events(e.QuestionAsked):
            self.submit(c.Resolve(asked[-last].question.id, e.Answer(action, {"password": "hunter2"})))

    @rule(current=mostly, outcome=st.sampled_from(["completed", "interrupted", "failed"]))
    def end_turn(self, current, outcome):
        had_input = bool(self.state.queued)
        events = self.submit(c.EndTurn(self.turn_id(current), outcome))
        assert not (events and had_input and outcome == "completed"), "input was left unread"

    @rule()
    def crash_and_load(self):
        stored = msgspec.json.encode(self.log)
        assert b"hunter2" not in stored
        loaded = fold("t", msgspec.json.decode(stored, type=list[e.Record]))
        assert loaded == self.state
        self.state = loaded
        self.submit(c.Recover())
        assert self.state.status in ("idle", "failed") and self.submit(c.Recover()) == []

    @invariant()
    def turns_alternate_and_end_once(self):
        marks = [(type(event), event.turn_id) for event in self.events(e.TurnStarted | e.TurnEnded)]
        marks = [mark for mark in marks if mark[1] not in self.state.reverted]
        expected = [(kind, turn) for turn in self.state.turns for kind in (e.TurnStarted, e.TurnEnded)]
        assert marks == (expected[:-1] if self.state.active else expected)

    @invariant()
    def an_ended_turn_leaves_nothing_open(self):
        started, completed = (
            Counter(each.item.id for each in self.events(k)) for k in (e.ItemStarted, e.ItemCompleted)
        )
        assert max(started.values(), default=1) == 1 and started == completed + Counter(list(self.state.open_items))
        for turn in (turn for turn in self.state.turns.values() if turn.outcome):
            assert not turn.places.keys() & self.state.open_items.keys()
            assert all(item.output for item in self.items(turn) if isinstance(item, i.Call))
            assert all(question.turn_id != turn.id for question in self.state.questions.values())

    @invariant()
    def no_question_is_answered_twice(self):
        assert max(Counter(event.question_id for event in self.events(e.QuestionResolved)).values(), default=1) == 1

    @invariant()
    def accepted_input_is_kept_in_order(self):
        items = [item for turn in self.state.turns.values() for item in self.items(turn)]
        assert [it for it in items if isinstance(it, i.UserMessage)] + [*self.state.queued.values()] == self.accepted


TestThreadMachine = ThreadMachine.TestCase
TestThreadMachine.settings = settings(max_examples=80, stateful_step_count=40)
