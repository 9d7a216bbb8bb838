"""Cutting a proposed plan out of a message."""

import pytest

from moorage.domain.items import AgentMessage
from moorage.domain.plans import CLOSE, OPEN, PlanSplitter, as_written, pieces_of

FENCED = f"````\n```\n{OPEN}\n```\n````"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"Before.\n\n{OPEN}\n\n  1. A\n\n2. B\n{CLOSE}\nAfter.", {0: "Before.", 1: "  1. A\n\n2. B", 2: "After."}),
        (f"\n {OPEN} \r\nA\r\n{CLOSE}", {1: "A"}),
        (f"{OPEN}\nNever closed\n</prop", {1: "Never closed\n</prop"}),
        (f"{OPEN}\n~~~\n{CLOSE}\n~~~\n{CLOSE}\n", {1: f"~~~\n{CLOSE}\n~~~"}),
        (f"{OPEN}\nA\n{CLOSE}\n{OPEN}\nB\n{CLOSE}", {1: "A", 3: "B"}),
        (f"```a```\n{OPEN}\nA", {0: "```a```", 1: "A"}),
        (FENCED, {0: FENCED}),
        ("\n\nNo plan.", {0: "No plan."}),
        (f"Use {OPEN}\n{OPEN} so\n{CLOSE}", {0: f"Use {OPEN}\n{OPEN} so\n{CLOSE}"}),
    ],
)
def test_the_pieces_are_the_same_however_a_message_streams(text, expected):
    message = AgentMessage("m", text)
    pieces = pieces_of(message)
    assert {number: each.text for number, each in pieces.items()} == expected
    assert [whole for each in pieces.values() if (whole := as_written(each))] == [message]
    for size in range(1, len(text)):
        splitter, shown = PlanSplitter(), {}
        streamed = [each for start in range(0, len(text), size) for each in splitter.feed(text[start : start + size])]
        for number, part in [*streamed, *splitter.end_line()]:
            shown[number] = shown.get(number, "") + part
        assert shown == expected
