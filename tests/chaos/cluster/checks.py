"""What a cluster promises besides, and the proof that a run put it to the test."""

from collections import Counter, defaultdict
from itertools import pairwise

from chaos import checks, logs
from chaos.cluster.evidence import EDITORS_SECRET, ENVIRONMENT_SECRET
from chaos.evidence import INPUT

_CALLS = ("command_run", "mcp_call")
_OF_THE_GATEWAY = ("gateway", "watcher", "planter", "examiner")


def every_queued_input_has_its_turn(evidence):
    for thread, events in evidence.logs.items():
        facts = logs.facts(events)
        joined = {each["admission_id"] for each in events if each.get("is_delivery")}
        for kind, turn in list(facts):
            if (
                kind in ("input_admitted", "turn_started")
                and turn not in joined
                and not facts["turn_started", turn] == facts["turn_ended", turn] == 1
            ):
                yield f"turn {turn} of {thread} did not start and end once"


def only_the_owner_writes(evidence):
    for thread, events in evidence.logs.items():
        writes = [evidence.writes[thread, event["seq"]] for event in events]
        for seq, write in enumerate(writes, 1):
            if not (lease := evidence.leases.get(write.lease)) or lease.node != write.node:
                yield f"event {seq} of {thread} was written by {write.node}, which did not own it"
            elif write.at >= lease.end:
                yield f"event {seq} of {thread} was written under an expired lease"
        for seq, (earlier, later) in enumerate(pairwise(writes), 2):
            if later.epoch < earlier.epoch:
                yield f"event {seq} of {thread} was written under a stale epoch"
            elif later.epoch == earlier.epoch and later.lease != earlier.lease:
                yield f"epoch {later.epoch} of {thread} had two owners"


def _sequence(events, viewer):
    """The `seq` of each fact that this viewer is promised."""
    found = {}
    for event in events:
        kind, item = event["type"], event.get("item", {})
        if kind in ("turn_started", "turn_ended"):
            found[kind, event["turn_id"]] = event["seq"]
        elif item.get("type") in _CALLS or (kind, item.get("type")) == ("item_completed", "user_message"):
            found[kind, item["id"]] = event["seq"]
        elif kind == "input_admitted" and "sender" not in event["message"] and viewer.startswith(_OF_THE_GATEWAY):
            found[kind, event["admission_id"]] = event["seq"]
        elif kind == "question_asked" and viewer.startswith(_OF_THE_GATEWAY):
            found[kind, str(event["question"]["id"])] = event["seq"]
    return found


def _views(evidence):
    """For each subscription: the viewer, the thread, the `seq` of what it saw, and of all that it was promised."""
    views = defaultdict(list)
    for viewer, thread, *fact in evidence.shown:
        if viewer in evidence.gapless:
            views[viewer, thread].append(tuple(fact))
    for (viewer, thread), facts in views.items():
        promised = _sequence(evidence.logs.get(thread, ()), viewer)
        if seen := [promised[fact] for fact in facts if fact in promised]:
            yield viewer, thread, seen, sorted(promised.values())


def every_view_is_gapless(evidence):
    for viewer, thread, seen, promised in _views(evidence):
        if seen != (due := [seq for seq in promised if min(seen) <= seq <= max(seen)]):
            missed = sorted({*due} - {*seen})
            yield f"{viewer} saw {thread} " + (f"without the events {missed}" if missed else f"out of order: {seen}")


def secrets_stay_out(evidence):
    def is_dumped(text):
        return text in evidence.dump or text.encode().hex() in evidence.dump

    yield from (f"the database holds {each}" for each in (ENVIRONMENT_SECRET, EDITORS_SECRET) if is_dumped(each))
    yield from (f"the dump lacks the chat {each}" for each in list(evidence.entrances)[:1] if not is_dumped(each))


OWN = (every_queued_input_has_its_turn, only_the_owner_writes, every_view_is_gapless, secrets_stay_out)
ALL = (*checks.QUICK, *OWN)


def crossings(evidence):
    """How much really went from one node to another."""
    writers = {}
    for thread, events in evidence.logs.items():
        for event in reversed(events):
            if event["type"] in ("input_admitted", "input_queued", "item_completed"):
                item = event.get("message") or event["item"]
                if item["type"] == "user_message" and (found := INPUT.search(item["content"][0]["text"])):
                    writers[found[0]] = evidence.writes[thread, event["seq"]].node
    passed = [front for front, nonce in evidence.acknowledged if writers.get(nonce) != evidence.entrances[nonce]]
    views = [
        (evidence.seats.get(viewer), [evidence.writes[thread, seq].node for seq in seen])
        for viewer, thread, seen, _ in _views(evidence)
        if viewer in evidence.seats
    ]
    moves = [each for each in evidence.claims if evidence.writes[each.thread, each.seq].node != each.node]
    return {
        "inputs passed to another node": dict(Counter(passed).most_common()),
        "events seen from another node": sum(writer != seat for seat, nodes in views for writer in nodes),
        "views that outlasted an owner": sum(len({*nodes}) > 1 for _, nodes in views),
        "moves to another node": len(moves),
        "moves with an open turn": sum(each.had_open_turn for each in moves),
        "moves with queued input": sum(each.had_queue for each in moves),
        "leases": len(evidence.leases),
    }
