"""Reading stored events as plain JSON, with none of moorage's own code."""

import json
from collections import Counter

from chaos.evidence import CALL, INPUT


def event(body, seq):
    """An event that has large values is stored as an outline without them, and no check of the logs needs them."""
    stored = json.loads(body)
    return (stored["event"] if stored["type"] == "outline" else stored) | {"seq": seq}


def completed(events, *kinds):
    return [each["item"] for each in events if each["type"] == "item_completed" and each["item"]["type"] in kinds]


def inputs(events):
    """The nonce of each message that has reached the history."""
    texts = (item["content"][-1]["text"] for item in completed(events, "user_message"))
    return [found[0] for found in map(INPUT.search, texts) if found]


def calls(events, kind):
    """The nonce and the item of each call that has an event of that kind."""
    items = (each["item"] for each in events if each["type"] == kind)
    return [(found[0], item) for item in items if (found := CALL.search(item.get("arguments", "")))]


def facts(events):
    """How often each thing that a viewer can be shown is there."""
    found = Counter()
    for event in events:
        match kind := event["type"]:
            case "turn_started":
                found[kind, event["turn_id"]] += 1
            case "turn_ended":
                found[kind, event["turn_id"]] += 1
                found[event["outcome"], event["turn_id"]] += 1
            case "input_admitted":
                found[kind, event["admission_id"]] += 1
            case "question_asked":
                found[kind, str(event["question"]["id"])] += 1
            case "item_started" | "item_completed":
                found[kind, event["item"]["id"]] += 1
    messages = completed(events, "agent_message")
    found.update(("item_text", f"{item['id']} {item['text']}") for item in messages)
    found.update({("said", item["text"]) for item in messages})  # a cut stream may have said it too
    return found
