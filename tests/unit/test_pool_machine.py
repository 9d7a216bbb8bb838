"""The pool's state machine, driven through generated histories on a given clock."""

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from moorage.pool.machine import (
    LONGEST_BACKOFF,
    Demand,
    Phase,
    Report,
    SlotAction,
    State,
    advance,
    drain,
    forgive,
    plan,
)

IDLE = 10.0


class SlotMachine(RuleBasedStateMachine):
    """Plays the process and the leases, and checks the machine against what they would see."""

    def __init__(self):
        super().__init__()
        self.state, self.now, self.deadline = State(), 0.0, None
        self.demand = Demand(held=False, wanted=False, busy=False, holds_state=False, idle_timeout=IDLE)
        self.process = self.drain_until = None
        self.needed_until = self.no_start_before = 0.0
        self.failures_in_a_row = 0

    def update(self):
        demand = self.demand
        self.state, action, self.deadline = plan(self.state, demand, self.now)
        if action is SlotAction.START:
            assert self.process is None, "two processes in one slot"
            assert demand.wanted and demand.held and self.now >= self.no_start_before
            self.process = "starting"
        elif action is SlotAction.STOP and self.process == "draining":
            assert not demand.busy or self.now >= self.drain_until
            self.process = "ending"
        elif action is SlotAction.STOP:
            assert self.process in ("starting", "ready") and not demand.busy
            if demand.held:
                assert not (demand.holds_state or demand.wanted) and self.now >= self.needed_until + IDLE - 1e-6
            self.process = "ending"
        assert plan(self.state, demand, self.now) == (self.state, None, self.deadline), "planning twice changes nothing"

    def report(self, report, jitter=0.5):
        self.state = advance(self.state, self.state.run, report, self.now, jitter)

    @rule(held=st.booleans(), wanted=st.booleans(), busy=st.booleans(), holds_state=st.booleans())
    def leases_change(self, held, wanted, busy, holds_state):
        if self.demand.busy or self.demand.wanted or self.demand.holds_state:
            self.needed_until = self.now
        is_ready = self.process == "ready"
        self.demand = Demand(
            held, wanted, busy and (is_ready or self.process == "draining"), holds_state and is_ready, IDLE
        )
        self.update()

    @rule()
    def someone_calls(self):
        self.leases_change(held=True, wanted=True, busy=False, holds_state=False)

    @rule(seconds=st.sampled_from([0.1, 1, 9, 100]))
    def time_passes(self, seconds):
        self.now += seconds
        if self.deadline is not None and self.deadline <= self.now:
            self.update()

    @precondition(lambda self: self.process == "starting")
    @rule()
    def start_succeeds(self):
        self.process, self.needed_until = "ready", self.now
        self.report(Report.STARTED)
        self.update()

    @precondition(lambda self: self.process == "ready")
    @rule()
    def call_is_answered(self):
        self.failures_in_a_row, self.needed_until = 0, self.now
        self.report(Report.ANSWERED)
        self.update()

    @precondition(lambda self: self.process in ("starting", "ready"))
    @rule(seconds=st.sampled_from([5, 30]))
    def it_is_restarted(self, seconds):
        self.process, self.drain_until = "draining", self.now + seconds
        self.state = drain(self.state, self.drain_until)
        self.update()

    @rule()
    def failures_are_forgiven(self):
        self.state, self.failures_in_a_row, self.no_start_before = forgive(self.state), 0, 0.0
        self.update()

    @precondition(lambda self: self.process in ("starting", "ready", "draining"))
    @rule(jitter=st.floats(0, 1))
    def process_fails(self, jitter):
        is_first_crash = self.process != "starting" and self.failures_in_a_row == 0
        self.process, self.failures_in_a_row = "ending", self.failures_in_a_row + 1
        self.demand = self.demand._replace(busy=False, holds_state=False)
        self.report(Report.FAILED, jitter)
        pause = self.state.retry_at - self.now
        assert (
            pause == 0 if is_first_crash else min(2**self.failures_in_a_row / 9, 29) <= pause <= LONGEST_BACKOFF + 1e-6
        )
        self.no_start_before = self.state.retry_at
        self.update()

    @precondition(lambda self: self.process == "ending")
    @rule()
    def process_is_gone(self):
        self.process = None
        self.report(Report.GONE)
        self.update()

    @rule(report=st.sampled_from(Report), age=st.integers(1, 3))
    def stale_report_arrives(self, report, age):
        assert advance(self.state, self.state.run - age, report, self.now, 0.5) == self.state

    @invariant()
    def phase_matches_the_process(self):
        phases = {"starting": [Phase.STARTING], "ready": [Phase.READY], "ending": [Phase.STOPPING]}
        phases["draining"] = [Phase.DRAINING]
        assert self.state.phase in phases.get(self.process, [Phase.COLD, Phase.BACKOFF])

    @invariant()
    def nobody_waits_in_vain_and_nothing_runs_for_nobody(self):
        demand = self.demand
        if demand.wanted and demand.held and self.process is None:
            assert self.deadline is not None and self.now < self.deadline
        if self.process == "draining":
            assert demand.busy and self.now < self.deadline == self.drain_until
        if self.process in ("starting", "ready"):
            assert demand.held or demand.busy
        if self.process == "ready" and not (demand.busy or demand.wanted or demand.holds_state):
            assert self.deadline <= self.now + IDLE


TestSlotMachine = SlotMachine.TestCase
TestSlotMachine.settings = settings(max_examples=150, stateful_step_count=50)
