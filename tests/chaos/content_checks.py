"""The promises about what threads hold and do: patches, undos, landings, whole histories, and large payloads."""

import json
import re
from collections import defaultdict

from chaos import payloads
from chaos.evidence import CHAT

_HISTORIANS_INPUT = re.compile(rf"{CHAT.pattern}\.h\d+")
_PATCH = re.compile(r"patch-\d+(?=/)")
_TELLINGS = {"Success": "applied", "The patch was not applied": "absent", "Not run": "absent"}


def patches_are_whole_and_told(evidence):
    told = _told_of_patches(evidence)
    for patch, state in set(evidence.patches):
        if state not in ("applied", "absent"):
            yield f"{patch} is neither applied nor absent: {state}"
        elif state == "applied" and not told[patch]:
            yield f"{patch} is applied, but the model was never told"
        else:
            for output in told[patch]:
                if next((it for words, it in _TELLINGS.items() if output.startswith(words)), None) != state:
                    yield f"{patch} is {state}, but the model was told: {output:.200}"


def _told_of_patches(evidence):
    """Requests to one API are enough, since each thread ends with a turn through each."""
    told = defaultdict(set)
    for api, body in evidence.requests:
        if api == "responses" and _PATCH.search(body):
            entries = json.loads(body)["input"]
            calls = {each["call_id"]: each["arguments"] for each in entries if each["type"] == "function_call"}
            for each in entries:
                if each["type"] == "function_call_output" and (patch := _PATCH.search(calls[each["call_id"]])):
                    told[patch[0]].add(each["output"])
    return told


def undos_lose_no_file(evidence):
    for each in evidence.undos:
        if each.left not in (each.made, each.undone):
            yield f"{each.name} was left partly undone: {sorted(each.left ^ each.made)}"
        if each.undone != each.old and not each.has_gaps:
            yield f"{each.name} cannot be undone: {sorted(each.undone ^ each.old)}"
        if each.redone != each.made:
            yield f"{each.name} cannot be redone: {sorted(each.redone ^ each.made)}"


def landings_are_whole(evidence):
    yield from (f"a landing left {each:.2000}" for each in evidence.landings if each not in ("before", "after"))


def histories_stay_whole(evidence):
    for thread, due, read in evidence.readings:
        rest = iter(read)
        if missing := next((item for item in due if item not in rest), None):
            yield f"a reading of {thread} has lost, changed or moved {missing:.300}"
    yield from (f"thread {each} was deleted, but is stored" for each in evidence.deleted if each in evidence.logs)


def payloads_come_back_whole(evidence):
    for item in {item for reading in evidence.readings for item in (*reading.due, *reading.read)}:
        if any(mark not in item for mark in _payloads_of(item)):
            yield f"an item has lost or changed its payload: {item:.400}"
    for api, body in evidence.requests:
        yield from (f"a request to {api} has changed image {seed}" for seed in payloads.damaged_images(body))


def the_model_is_sent_the_history(evidence):
    """A turn's requests have each input and payload since the last compaction, also those that a fork inherited."""
    for api, body in evidence.requests:
        is_own_turn = "<record>" not in body and "Still here" not in body
        if is_own_turn and (inputs := _HISTORIANS_INPUT.findall(body)):
            due = []
            for item in evidence.before[inputs[-1]]:
                is_compaction = json.loads(item)["type"] == "contextCompaction"
                due = [] if is_compaction else [*due, *_HISTORIANS_INPUT.findall(item), *_payloads_of(item)]
            yield from (f"the request to {api} for {inputs[-1]} lacks {each}" for each in due if each not in body)


def _payloads_of(text):
    """The marks that an item must have, by what it was asked for."""
    match json.loads(text):
        case {"type": "userMessage"}:
            return [payloads.intact("image", seed) for seed in re.findall(r"attaches-(\d+)", text)]
        case {"type": "commandExecution", "exitCode": 0, "command": command}:
            return [payloads.intact("text", seed) for seed in re.findall(r"prints-(\d+)", command)]
        case {"type": "mcpToolCall", "status": "completed", "arguments": {"shows": seed}}:
            return [payloads.intact(kind, seed) for kind in ("text", "image")]
    return []


ALL = (
    patches_are_whole_and_told,
    undos_lose_no_file,
    landings_are_whole,
    histories_stay_whole,
    payloads_come_back_whole,
    the_model_is_sent_the_history,
)
