"""The state machine that decides when a slot's process starts, drains, stops or backs off. It does no I/O."""

from enum import Enum, StrEnum, auto
from typing import NamedTuple

from moorage.runtime.backoff import backoff

FIRST_BACKOFF = 0.5
LONGEST_BACKOFF = 60.0


class Phase(StrEnum):
    """Where a slot stands in the life of its process."""

    COLD = "cold"
    STARTING = "starting"
    READY = "ready"
    DRAINING = "draining"
    STOPPING = "stopping"
    BACKOFF = "backoff"


class Report(Enum):
    """What has happened to a run."""

    STARTED = auto()
    ANSWERED = auto()
    FAILED = auto()
    GONE = auto()


class SlotAction(Enum):
    """What a slot has to do to its process."""

    START = auto()
    STOP = auto()


TRANSITIONS = {
    (Phase.STARTING, Report.STARTED): Phase.READY,
    (Phase.STARTING, Report.FAILED): Phase.STOPPING,
    (Phase.READY, Report.ANSWERED): Phase.READY,
    (Phase.READY, Report.FAILED): Phase.STOPPING,
    (Phase.DRAINING, Report.FAILED): Phase.STOPPING,
    (Phase.STOPPING, Report.GONE): Phase.BACKOFF,
}


class State(NamedTuple):
    """All that the machine remembers of one slot. `run` counts its starts."""

    phase: Phase = Phase.COLD
    run: int = 0
    failures: int = 0
    """The failures since the last answered call."""
    retry_at: float = 0.0
    """Until then calls fail at once, with the saved error."""
    idle_since: float | None = None
    drain_until: float | None = None
    """None lets calls take as long as their own deadlines allow."""


class Demand(NamedTuple):
    """What the leases need of a slot at this moment."""

    held: bool
    wanted: bool
    """Someone waits for a start."""
    busy: bool
    holds_state: bool
    idle_timeout: float


class SlotPlan(NamedTuple):
    """A slot's next state, what it has to do now, and when it has to ask again."""

    state: State
    action: SlotAction | None = None
    deadline: float | None = None


def advance(state: State, run: int, report: Report, now: float, jitter: float) -> State:
    """Returns the state after a report. `jitter` is in [0, 1].

    A report of an earlier run, or one that the phase has no use for, changes nothing.
    """
    phase = TRANSITIONS.get((state.phase, report))
    if run != state.run or phase is None:
        return state
    if report is Report.ANSWERED:
        return State(phase, run, 0, state.retry_at)
    if report is not Report.FAILED:
        return state._replace(phase=phase)
    first_crash = state.phase is not Phase.STARTING and state.failures == 0
    pause = 0 if first_crash else backoff(FIRST_BACKOFF, state.failures, LONGEST_BACKOFF) * (1 + jitter) / 2
    return State(phase, run, state.failures + 1, now + pause)


def drain(state: State, until: float | None) -> State:
    """Returns the state in which the run takes no more calls, and stops when it has finished those in hand."""
    if state.phase is Phase.DRAINING:
        until = min((each for each in (until, state.drain_until) if each is not None), default=None)
    elif state.phase not in (Phase.STARTING, Phase.READY):
        return state
    return state._replace(phase=Phase.DRAINING, drain_until=until, idle_since=None)


def forgive(state: State) -> State:
    return state._replace(failures=0, retry_at=0.0)


def plan(state: State, demand: Demand, now: float) -> SlotPlan:
    """Decides whether the process starts, stops or stays as it is."""
    match state.phase:
        case Phase.BACKOFF if now < state.retry_at:
            return SlotPlan(state, deadline=state.retry_at)
        case Phase.BACKOFF | Phase.COLD if demand.wanted and demand.held:
            return SlotPlan(State(Phase.STARTING, state.run + 1, state.failures), SlotAction.START)
        case Phase.BACKOFF:
            return SlotPlan(state._replace(phase=Phase.COLD))
        case Phase.DRAINING if demand.busy and (state.drain_until is None or now < state.drain_until):
            return SlotPlan(state, deadline=state.drain_until)
        case Phase.DRAINING:
            return _stop(state)
        case Phase.STARTING | Phase.READY if not demand.held and not demand.busy:
            return _stop(state)
        case Phase.READY if demand.busy or demand.wanted or demand.holds_state:
            return SlotPlan(state._replace(idle_since=None))
        case Phase.READY:
            since = now if state.idle_since is None else state.idle_since
            if now >= since + demand.idle_timeout:
                return _stop(state)
            return SlotPlan(state._replace(idle_since=since), deadline=since + demand.idle_timeout)
        case _:
            return SlotPlan(state)


def _stop(state: State) -> SlotPlan:
    return SlotPlan(state._replace(phase=Phase.STOPPING, idle_since=None), SlotAction.STOP)
