"""What is promised of sub-agents and hooks."""

import json
import re
from collections import Counter

from chaos import logs

_TASK = re.compile(r"task-[0-9a-f]{10}")
_NOTIFIED = re.compile(r'<subagent_notification>\n\{"agent_path":"([^"]+)"')


def parents(all_logs):
    """The parent of each child."""
    return {key: kin["ancestors"][-1] for key, events in all_logs.items() if (kin := events[0].get("parentage"))}


def no_child_starts_twice(evidence):
    given = Counter(
        task
        for child in parents(evidence.logs)
        for item in logs.completed(evidence.logs[child], "user_message")
        for task in {*_TASK.findall(json.dumps(item))}
    )
    yield from (f"{task} was given {count} times" for task, count in given.items() if count > 1)
    yield from (f"{task} was done {count} times" for task, count in Counter(evidence.tasks).items() if count > 1)
    yield from (f"{task} was done, but is not stored" for task in evidence.tasks if not given[task])


def no_child_is_lost(evidence):
    for thread, events in evidence.logs.items():
        for item in logs.completed(events, "agent_call"):
            if (item["action"], item["status"]) == ("spawn", "completed") and item["receivers"][0] not in evidence.logs:
                yield f"child {item['receivers'][0]} of {thread} is not stored"
    for child in parents(evidence.logs):
        facts = logs.facts(evidence.logs[child])
        if any(kind == "input_admitted" and not facts["turn_ended", turn] for kind, turn in list(facts)):
            yield f"child {child} never ended its task"


def each_result_is_delivered_once(evidence):
    """A result that wait_agent has given needs no notification, though the model may have asked after it had one."""
    for child, parent in parents(evidence.logs).items():
        events = evidence.logs.get(parent, ())
        ended = sum(each["type"] == "turn_ended" for each in evidence.logs[child])
        states = (item["states"].get(child, {}) for item in logs.completed(events, "agent_call"))
        awaited = {each.get("turn_id") for each in states} - {None}
        texts = (item["content"][0]["text"] for item in logs.completed(events, "user_message"))
        notified = sum(child in _NOTIFIED.findall(text) for text in texts)
        if not ended - len(awaited) <= notified <= ended:
            yield f"{child} ended {ended} turns, of which {parent} awaited {len(awaited)} and was told of {notified}"


def no_hook_runs_twice(evidence):
    calls = Counter((each["turn_id"], each["tool_use_id"]) for each in evidence.hooked if "tool_use_id" in each)
    yield from (f"the hook of call {call} ran {count} times" for (_, call), count in calls.items() if count > 1)


def figures(evidence):
    children = parents(evidence.logs)
    ends = (next(filter(None, (each.get("outcome") for each in evidence.logs[key])), "unended") for key in children)
    return {
        "parents": len({*children.values()}),
        "children": dict(Counter(ends).most_common()),
        "hooks run": dict(Counter(each["hook_event_name"] for each in evidence.hooked).most_common()),
    }


ALL = (no_child_starts_twice, no_child_is_lost, each_result_is_delivered_once, no_hook_runs_twice)
