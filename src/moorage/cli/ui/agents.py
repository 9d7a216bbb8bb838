"""A call about sub-agents, as plain lines."""

from collections.abc import Iterator, Mapping
from typing import Any

_VERBS = {
    "spawnAgent": "start",
    "sendInput": "write to",
    "wait": "wait for",
    "closeAgent": "close",
    "resumeAgent": "reopen",
}


def agent_lines(call: Mapping[str, Any]) -> Iterator[str]:
    """Yields what a `collabAgentToolCall` does, and then the answers that it has brought."""
    states = call["agentsStates"]
    names = {
        key: f"{states.get(key, {}).get('nickname') or 'sub-agent'} ({key[-8:]})" for key in call["receiverThreadIds"]
    }
    what = f"{_VERBS.get(call['tool'], call['tool'])} {', '.join(names.values()) or 'a sub-agent'}"
    yield f"{what}: {call['prompt']}" if call["prompt"] else what
    for key, state in states.items():
        if state["status"] not in ("pendingInit", "running"):
            yield ": ".join(filter(None, (f"{names[key]} {state['status']}", state["message"])))
    if error := call.get("error"):
        yield error["message"]
