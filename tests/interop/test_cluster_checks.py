"""Each check of the cluster's fault run fails on evidence that has been doctored."""

import pytest
from chaos.checks import violations
from chaos.cluster import checks
from chaos.cluster.evidence import EDITORS_SECRET, ENVIRONMENT_SECRET, Claim, ClusterEvidence, Lease, Write
from chaos.evidence import Shown

INPUT = "nonce-00000000aa.i1"


def sound():
    """An input comes through node b to node a, which dies during its turn."""
    message = {"type": "user_message", "id": "m", "content": [{"text": INPUT}]}
    events = [
        {"type": "input_admitted", "admission_id": "t", "message": message},
        {"type": "turn_started"},
        {"type": "item_completed", "item": message},
        {"type": "turn_ended", "outcome": "interrupted"},
    ]
    writes = [Write("a", "first", 1, 1)] * 3 + [Write("b", "second", 2, 6)]
    return ClusterEvidence(
        acknowledged=[("gateway", INPUT)],
        entrances={INPUT: "b"},
        shown=[Shown("gateway 1", "x", each["type"], "m" if "item" in each else "t") for each in events],
        gapless={"gateway 1"},
        seats={"gateway 1": "b"},
        logs={"x": [each | {"seq": seq, "turn_id": "t"} for seq, each in enumerate(events, 1)]},
        leases={"first": Lease("a", 5), "second": Lease("b", 9)},
        writes={("x", seq): each for seq, each in enumerate(writes, 1)},
        claims=[Claim("x", "b", 3, had_open_turn=True, had_queue=False)],
        dump=INPUT.encode().hex(),
    )


def last_write(*fields):
    return lambda it: it.writes.update({("x", 4): Write(*fields)})


DOCTORINGS = {
    "did not start and end once": lambda it: it.logs["x"].pop(),
    "turn u of x did not start": lambda it: it.logs["x"][0].update(admission_id="u"),
    "written by a, which did not own it": last_write("a", "second", 2, 6),
    "written by b, which did not own it": last_write("b", None, 2, 6),
    "under an expired lease": last_write("a", "first", 1, 6),
    "under a stale epoch": last_write("b", "second", 0, 6),
    "had two owners": last_write("b", "second", 1, 6),
    "without the events [2]": lambda it: it.shown.pop(1),
    "out of order": lambda it: it.shown.reverse(),
    f"holds {ENVIRONMENT_SECRET}": lambda it: setattr(it, "dump", it.dump + ENVIRONMENT_SECRET.encode().hex()),
    f"holds {EDITORS_SECRET}": lambda it: setattr(it, "dump", it.dump + EDITORS_SECRET),
    "the dump lacks": lambda it: setattr(it, "dump", ""),
}


def test_sound_evidence_passes_and_its_crossings_are_counted():
    assert violations(sound(), checks.OWN) == []
    assert [*checks.crossings(sound()).values()] == [{"gateway": 1}, 3, 1, 1, 1, 0, 2]


@pytest.mark.parametrize("expected", DOCTORINGS)
def test_doctored_evidence_fails(expected):
    DOCTORINGS[expected](evidence := sound())
    found = violations(evidence, checks.OWN)
    assert any(expected in each for each in found), found
