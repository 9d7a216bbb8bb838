"""The gateway: its door, its queue, its fences and its log."""

import pytest
from gateway_wire import Viewer, connect
from harness import outputs, texts, until
from model_wire import PNG

from moorage.testing import call, fake_server, say, script, together

PASSING = {"message.delta", "reasoning.delta", "tool.output", "tool.progress", "session.notice"}
ESCALATION = call("exec_command", {"cmd": "touch made", "sandbox_permissions": "require_escalated"})
NO_IMAGE = {"url": "data:image/png;base64,AAAA"}


def adding(path):
    return call("apply_patch", {"input": f"*** Begin Patch\n*** Add File: {path}\n+x\n*** End Patch"})


def test_the_door_and_refusals(world):
    viewer = Viewer(world)
    own = world.daemon()["url"]
    for headers, status in [
        ({"Origin": own}, 101),
        ({"Authorization": "Bearer wrong"}, 401),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "rebound.example", "Origin": "http://rebound.example"}, 403),
    ]:
        with connect(world, **headers) as client:
            assert client.status == status, headers
    session, stranger = viewer.create(), Viewer(world)
    here, change = {"session_id": session}, viewer.fenced(session, "rewind", target_message_id="none")
    for client, method, params, reason in [
        (viewer, "session.resume", here | {"extra": 1}, "invalid_params"),
        (viewer, "session.resume", {"session_id": "none"}, "not_found"),
        (viewer, "session.create", {"request_id": "one", "cwd": "/"}, "invalid_params"),
        (viewer, "session.create", {"request_id": "two", "cwd": "relative"}, "invalid_params"),
        (viewer, "prompt.submit", here | {"input_id": "a", "text": " "}, "invalid_params"),
        (viewer, "prompt.submit", here | {"input_id": "a", "submission_id": "b", "text": "hi"}, "invalid_params"),
        (viewer, "prompt.submit", here | {"input_id": "a", "text": "", "attachments": [NO_IMAGE]}, "invalid_params"),
        (viewer, "session.mutate", viewer.fenced(session, "compress", preview=True), "invalid_params"),
        (stranger, "prompt.submit", here | {"input_id": "a", "text": "hi"}, "permission_denied"),
        (viewer, "prompt.cancel", here | {"admission_id": "none"}, "not_found"),
        (viewer, "session.interrupt", here | {"execution_generation": 0}, "session_idle"),
        (viewer, "session.steer", here | {"execution_generation": 7, "text": "hi"}, "stale_generation"),
        (viewer, "session.mutate", change, "not_found"),
        (viewer, "session.mutate", change | {"expected_generation": None}, "invalid_params"),
        (viewer, "session.mutate", change | {"operation": "reset"}, "invalid_params"),
        (viewer, "session.mutate", viewer.fenced(session, "model", model="m", provider="none"), "invalid_params"),
    ]:
        assert client.refusal(method, **params)["reason"] == reason, (method, params)
    viewer.call("prompt.submit", **here, input_id="a", text="", attachments=[{"url": PNG.url}])
    assert viewer.event("message.complete") and PNG.url in str(world.model.requests[-1])
    viewer.call("session.resume", **here, editor={"edit_approval_policy": "ask"})
    info = stranger.call("session.info", **here)
    assert (info["edit_approval_policy"], info["revision"]) == ("ask", viewer.snapshot(session)["revision"])
    assert len(viewer.call("session.list", cwd=f"{world.workspace}/")["sessions"]) == 1
    stale = viewer.snapshot(session)["subscription_id"]
    current = viewer.snapshot(session)["subscription_id"]
    assert [viewer.call("session.detach", **here, subscription_id=it)["detached"] for it in (stale, current)] == [0, 1]


def test_inputs_run_in_order_and_can_be_withdrawn_steered_and_interrupted(world):
    viewer = Viewer(world)
    session = viewer.create()
    first = viewer.submit(session, say("one", hold="forever"))
    generation = viewer.event("message.delta")["execution_generation"]
    viewer.call("session.resume", session_id=session, omit_messages=True)
    second, third, *rest = [viewer.submit(session, say(str(number))) for number in range(32)]
    assert [each["type"] for each in viewer.all("event")].count("message.delta") == 1
    full = viewer.refusal("prompt.submit", session_id=session, input_id="more", text="hi")
    assert full["reason"] == "queue_full" and len(viewer.snapshot(session)["pending"]) == 32
    assert (
        viewer.refusal("session.mutate", **viewer.fenced(session, "reasoning", effort="low"))["reason"]
        == "session_busy"
    )
    for receipt in (second, *rest):
        assert (
            viewer.call("prompt.cancel", session_id=session, admission_id=receipt["admission_id"])["outcome"]
            == "cancelled"
        )
    viewer.call("session.steer", session_id=session, execution_generation=generation, text="rather this")
    viewer.call("session.interrupt", session_id=session, execution_generation=generation)
    assert viewer.event("message.complete", admission_id=first["admission_id"])["payload"]["outcome"] == "cancelled"
    assert viewer.event("message.complete", admission_id=third["admission_id"])["payload"]["text"] == "1"
    assert len(world.model.requests) == 2 and "rather this" in texts(world.model.requests[-1], "user")
    receipt = viewer.call("prompt.receipt", session_id=session, admission_id=third["admission_id"], include_result=True)
    assert (receipt["status"], receipt["sequence"], receipt["result"]["text"]) == ("terminal", 3, "1")
    assert (
        viewer.refusal("session.interrupt", session_id=session, execution_generation=generation)["reason"]
        == "stale_generation"
    )
    ending = next(each["id"] for each in viewer.snapshot(session)["messages"] if each["role"] == "notice")
    assert viewer.mutate(session, "branch", through_message_id=ending)["through_admission_id"] == first["admission_id"]

    viewer.event("message.delta", admission_id=viewer.submit(session, say("x", hold="forever"))["admission_id"])
    dropped, kept = viewer.submit(session, say("dropped")), viewer.submit(session, say("kept"))
    world.app().call("thread/archive", threadId=session)
    viewer.event("session.closed")
    assert len(viewer.snapshot(session)["pending"]) == 2
    viewer.call("prompt.cancel", session_id=session, admission_id=dropped["admission_id"])
    viewer.mutate(session, "archive", archived=False)
    assert viewer.event("message.complete", admission_id=kept["admission_id"])["payload"]["text"] == "kept"
    assert len(world.model.requests) == 4


def test_a_crash_closes_the_running_turn_and_the_next_daemon_carries_on_with_the_queue(world):
    viewer = Viewer(world)
    session = viewer.create(title="Kept")
    lost, queued = viewer.submit(session, say("one", hold="forever")), viewer.submit(session, say("two"))
    viewer.event("message.delta")
    rename = viewer.fenced(session, "rename", title="New")
    renamed = viewer.call("session.mutate", **rename)
    world.kill_daemon()
    viewer = Viewer(world)

    def outcome(receipt):
        return viewer.call("prompt.receipt", session_id=session, admission_id=receipt["admission_id"])["outcome"]

    assert until(lambda: outcome(queued)) == "completed" and outcome(lost) == "interrupted"
    assert len(world.model.requests) == 2
    assert viewer.create(title="Kept") == session and viewer.call("session.mutate", **rename) == renamed
    assert (
        viewer.refusal("session.mutate", **rename | {"payload": {"title": "Other"}})["reason"] == "admission_conflict"
    )


def test_without_a_key_input_waits_for_a_local_client_and_says_so(world):
    world.configure(provider='env_key = "MODEL_KEY"')
    viewer = Viewer(world)
    viewer.submit(session := viewer.create(), say("at last"))
    assert "The input waits" in viewer.event("session.notice")["payload"]["text"] and not world.model.requests
    world.app(env={"MODEL_KEY": "key"}).call("thread/resume", threadId=session)
    assert viewer.event("message.complete")["payload"]["text"] == "at last"


def test_every_mutation_and_its_fences(world):
    viewer = Viewer(world)
    session = viewer.create()
    for text in ("one", "two"):
        viewer.run(session, say(text))
    for operation, payload, moves, shown in [
        ("rename", {"title": "A"}, 0, {"title": "A"}),
        ("archive", {"archived": True}, 0, {"archived": True}),
        ("archive", {"archived": False}, 0, {"archived": False}),
        ("model", {"model": "other"}, 1, {"model": "other"}),
        ("reasoning", {"effort": "high"}, 1, {"effort": "high"}),
        ("reasoning", {"effort": None}, 1, {"effort": None}),
        ("workspace", {"cwd": str(world.outside)}, 1, {"cwd": str(world.outside)}),
        ("edit_policy", {"policy": "session"}, 1, {"edit_approval_policy": "session"}),
        ("edit_policy", {"policy": None}, 1, {"edit_approval_policy": None}),
    ]:
        request = viewer.fenced(session, operation, **payload)
        result, now = viewer.call("session.mutate", **request), viewer.snapshot(session)
        fences = {
            "revision": request["expected_revision"] + 1,
            "execution_generation": request["expected_generation"] + moves,
        }
        assert (
            fences.items() <= result.items() and fences.items() <= now.items() and shown.items() <= now["info"].items()
        )
        conflict = viewer.refusal("session.mutate", **request | {"request_id": "late"})
        assert conflict["reason"] == "revision_conflict" and fences.items() <= conflict.items()

    first, _, second, _ = (each["id"] for each in now["messages"])
    branch = viewer.fenced(session, "branch", title="B", through_message_id=first)
    child = viewer.call("session.mutate", **branch)["branched_session_id"]
    assert viewer.call("session.mutate", **branch)["branched_session_id"] == child
    viewer.mutate(session, "rewind", target_message_id=second)
    assert viewer.snapshot(child)["messages"] == viewer.snapshot(session)["messages"] == now["messages"][:2]
    compress = viewer.mutate(session, "compress", focus="the tides", preview=False)
    viewer.event("message.complete", admission_id=compress["admission_id"])
    assert "the tides" in str(world.model.requests[-1])
    assert [each["title"] for each in viewer.call("session.list")["sessions"]] == ["A", "B"]

    delete = viewer.fenced(session, "delete")
    deleted, *twins = map(viewer.reply, [viewer.begin("session.mutate", **delete) for _ in range(3)])
    assert twins == [deleted] * 2
    viewer.event("session.closed", session_id=session)
    assert viewer.call("session.mutate", **delete) == deleted
    assert viewer.refusal("session.create", request_id="one", cwd=str(world.workspace))["reason"] == "not_found"


def test_catching_up_from_any_number_gives_what_was_live_and_the_first_answer_wins(world):
    world.configure(one=fake_server())
    viewer, late = Viewer(world), Viewer(world)
    session = viewer.create()
    plan = call("update_plan", {"plan": [{"step": "a", "status": "pending"}]}, think="hm")
    viewer.submit(
        session, together(say("first"), plan), ESCALATION, call("mcp__one__ask", {"question": "Who?"}), say("last")
    )
    asked = viewer.event("approval.request")["payload"]
    assert late.snapshot(session)["prompts"] == [asked] and asked["command"] == "touch made"
    assert "always" in asked["choices"] and asked["prefix"] == "touch"
    answer = {
        "session_id": session,
        "prompt_id": asked["prompt_id"],
        "execution_generation": asked["execution_generation"],
    }
    assert late.call("approval.respond", choice="once", **answer) == {"status": "resolved"}
    assert viewer.call("approval.respond", choice="deny", **answer) == {"status": "already_resolved"}
    answer["prompt_id"] = viewer.event("clarify.request")["payload"]["prompt_id"]
    viewer.call("clarify.respond", answer={"text": "teal"}, **answer)
    assert viewer.event("message.complete")["payload"]["text"] == "last"
    assert (world.workspace / "made").exists() and "teal" in outputs(world.model.requests[-1])[-1]

    live = viewer.all("event")
    assert [each["seq"] for each in live] == sorted({each["seq"] for each in live})
    stored = [each for each in live if each["type"] not in PASSING]
    assert [each["payload"]["text"] for each in stored if each["type"] == "message.interim"] == ["first"]
    for last in (0, *(each["seq"] for each in live)):
        since = viewer.call("session.events.since", session_id=session, last_sequence=last)
        assert since["events"] == [each for each in stored if each["seq"] > last]
        assert since["latest_seq"] == live[-1]["seq"] and not since["snapshot_required"]
    assert viewer.call("session.events.since", session_id=session, last_sequence=0, replay_epoch="x")[
        "snapshot_required"
    ]


@pytest.mark.parametrize(("policy", "asked"), [("ask", [0, 1, 2]), ("workspace_session", [1, 2]), ("session", [])])
def test_the_edit_policy_governs_patches_only(world, policy, asked):
    world.configure('sandbox_mode = "read-only"')
    (world.workspace / ".git").mkdir()
    viewer = Viewer(world)
    session = viewer.create(editor={"edit_approval_policy": policy})
    paths = [world.workspace / "a", world.workspace / ".git" / "config", world.outside / "b"]
    viewer.submit(session, *map(adding, paths), ESCALATION)
    for expected in [*(str(paths[index]) for index in asked), None]:
        prompt = viewer.event("approval.request")["payload"]
        assert prompt.get("edit", [{}])[0].get("path") == expected
        answer = {key: prompt[key] for key in ("prompt_id", "execution_generation")}
        viewer.call("approval.respond", session_id=session, choice="deny", reason="not now", **answer)
    viewer.event("message.complete")
    assert "declined (not now)" in str(world.model.requests[-1])
    assert [index for index, path in enumerate(paths) if not path.exists()] == asked


def test_a_stalled_viewer_misses_no_stored_event(world):
    viewer, stalled = Viewer(world), Viewer(world)
    stalled.snapshot(session := viewer.create())
    stalled.is_reading.clear()
    text = script(say(*["x" * 20_000] * 100))
    for number in range(4):
        viewer.call("prompt.submit", session_id=session, input_id=str(number), text=text)
        viewer.event("message.complete")
    stalled.is_reading.set()
    assert [len(stalled.event("message.complete")["payload"]["text"]) for _ in range(4)] == [2_000_000] * 4


def test_pages_of_messages_from_the_end_add_up_to_the_snapshot(world):
    viewer = Viewer(world)
    session = viewer.create()
    for step in (say("one"), say("never", fail=[400]), say("three")):
        viewer.run(session, step)
    whole = viewer.snapshot(session)["messages"]
    pages = [viewer.call("session.resume", session_id=session, limit=3)]
    while before := pages[0]["earlier"]:
        pages.insert(0, viewer.call("session.messages", session_id=session, before=before, limit=1))
    assert [each for page in pages for each in page["messages"]] == whole and len(pages) == 4
    assert pages[-1]["messages"][0]["role"] == "notice"
    assert viewer.refusal("session.messages", session_id=session, before="unknown")["reason"] == "invalid_params"
