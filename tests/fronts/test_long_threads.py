"""Compaction and steering."""

import json
import sqlite3
from contextlib import closing

import pytest
from harness import TRUSTED, RefusedError, outputs, texts, until

from moorage.agent.compact import fit
from moorage.testing import call, say, script, together

SUMMARY = "This is a scripted model, and the prompt had no script."


def send(app, thread, text):
    return app.end_of(app.call("turn/start", threadId=thread, input=[{"type": "text", "text": text}])["turn"]["id"])


def test_manual_compaction_is_an_event_that_only_shortens_what_the_model_sees(world):
    app = world.app()
    thread = app.thread()
    send(app, thread, "Always use tabs.")
    app.turn(thread, say("A long ", "answer."))
    app.call("thread/compact/start", threadId=thread)
    app.end_of(
        app.next(lambda m: m.get("params", {}).get("item", {}).get("type") == "contextCompaction")["params"]["turnId"]
    )
    assert "A long answer." in texts(world.model.requests[-1], "user")[0] and not world.model.requests[-1].get("tools")
    app.unload(thread)
    fork = app.call("thread/fork", threadId=thread)["thread"]
    assert [turn["items"][-1]["type"] for turn in fork["turns"]] == [
        "agentMessage",
        "agentMessage",
        "contextCompaction",
    ]
    send(app, fork["id"], "Go on.")
    request = world.model.requests[-1]
    assert texts(request, "assistant") == [] and texts(request, "user")[-2].endswith(SUMMARY)
    assert texts(request, "user")[-1] == "Go on."


def test_a_thread_is_compacted_before_it_reaches_its_limit(world):
    world.model.context_bytes = 1_000_000
    world.configure("model_auto_compact_token_limit = 8000")
    app = world.app()
    thread = app.thread()
    for _ in range(3):
        assert not app.items("contextCompaction")
        app.turn(thread, say(*["word "] * 10))
    send(app, thread, "x" * 40_000)
    assert len(app.items("contextCompaction")) == 1 and texts(world.model.requests[-1], "user")[-1] == "x" * 40_000


def test_compaction_works_when_the_history_no_longer_fits(world):
    app = world.app()
    thread = app.thread(**TRUSTED)
    app.turn(thread, *[call("exec_command", {"cmd": f"echo step {n}; seq 9000"}) for n in range(6)])
    world.model.context_bytes = 12_000
    assert send(app, thread, "What now?")["status"] == "completed"
    last, summarising = world.model.requests[-1], texts(world.model.requests[-2], "user")[0]
    assert len(json.dumps(last)) < 12_000 and not outputs(last) and texts(last, "user")[-1] == "What now?"
    assert all(f"step {n}" in summarising for n in range(6))


def test_a_message_that_can_never_fit_fails_its_turn_and_not_the_thread(world):
    world.model.context_bytes = 20_000
    app = world.app()
    thread = app.thread()
    ended = send(app, thread, "x" * 100_000)
    assert ended["status"] == "failed" and "shorten the message" in ended["error"]["message"]
    assert send(app, thread, "A short one.")["status"] == "completed"


def test_a_record_loses_its_middles_first_and_then_its_oldest_steps():
    steps = ["goal", *(f"start {n} {'x' * 5000} end {n}" for n in range(10))]
    roomy, tight = fit(steps, 10_000), fit(steps, 1500)
    assert len(roomy) <= 10_000 and all(f"start {n}" in roomy and f"end {n}" in roomy for n in range(10))
    assert len(tight) <= 1550 and tight.startswith("goal") and tight.endswith("end 9") and "start 0" not in tight


def test_steering_reaches_the_running_turn_only(world):
    app = world.app()
    thread = app.thread()
    turn = app.begin_turn(thread, say("first", hold="gate"))
    app.take("item/agentMessage/delta")
    steer = {"threadId": thread, "input": [{"type": "text", "text": script(say("steered"))}]}
    with pytest.raises(RefusedError, match="expected active turn id"):
        app.call("turn/steer", expectedTurnId="other", **steer)
    with pytest.raises(RefusedError, match="a turn is running"):
        app.call("thread/compact/start", threadId=thread)
    assert app.call("turn/steer", expectedTurnId=turn, **steer) == {"turnId": turn}
    world.model.release("gate")
    assert app.end_of(turn)["items"][0]["text"] == "steered"
    with pytest.raises(RefusedError, match="no active turn to steer"):
        app.call("turn/steer", expectedTurnId=turn, **steer)


def test_an_output_schema_holds_for_its_turn(world):
    app, schema = world.app(), {"type": "object", "properties": {}, "additionalProperties": False}
    thread = app.thread()
    app.turn(thread, say("{}"), outputSchema=schema)
    app.turn(thread, say("free"))
    assert [request.get("text", {}).get("format", {}).get("schema") for request in world.model.requests] == [
        schema,
        None,
    ]


def test_a_result_that_overflows_in_mid_turn_is_compacted_and_the_turn_goes_on(world):
    world.model.context_bytes = 30_000
    app = world.app()
    steps = [
        call("exec_command", {"cmd": f"echo {name} >> runs; seq {count}"}) for name, count in (("a", 5), ("b", 9000))
    ]
    assert app.turn(app.thread(**TRUSTED), *steps, say("finished"))["items"][0]["text"] == "finished"
    assert len(app.items("contextCompaction")) == 1 and (world.workspace / "runs").read_text() == "a\nb\n"


def test_the_task_and_an_earlier_summary_survive_compaction(world):
    app = world.app("-c", "model_auto_compact_token_limit=1")
    thread = app.thread(**TRUSTED)
    prompt = script(*[call("exec_command", {"cmd": "true"})] * 2)
    content = [{"type": "image", "url": "data:image/png;base64," + "A" * 100_000}, {"type": "text", "text": prompt}]
    app.end_of(app.call("turn/start", threadId=thread, input=content)["turn"]["id"])
    summarising = [request for request in world.model.requests if not request.get("tools")]
    assert prompt in texts(world.model.requests[-1], "user")
    assert texts(summarising[1], "user")[0].startswith("<record>\nThe user: [moorage: to make room")


def test_a_long_thread_comes_back_the_same_from_its_checkpoint(world):
    app = world.app()
    thread = app.thread()
    for _ in range(25):
        app.turn(thread, together(*[call("update_plan", {"plan": []})] * 45), say("done"))
    with closing(sqlite3.connect(world.home / "threads.db")) as database:
        until(lambda: database.execute("SELECT 1 FROM checkpoints").fetchone())
    app.turn(thread, say("after"))
    history, sent = app.history(thread), world.model.requests[-1]["input"]
    app.unload(thread)
    assert app.call("thread/resume", threadId=thread)["thread"]["turns"] == history
    app.turn(thread, say("again"))
    assert world.model.requests[-1]["input"][: len(sent)] == sent
