"""Listing, paging, naming, archiving, reverting, deleting and adding to threads."""

import json

import pytest
from harness import RefusedError, outputs, texts, until

from moorage.testing import call, fake_server, say, script

EXPERIMENTAL = {"clientInfo": {"name": "test"}, "capabilities": {"experimentalApi": True}}


def listed(app, **filters):
    return [each["id"] for each in app.call("thread/list", **filters)["data"]]


def test_every_filter_and_order_of_the_list(world):
    app = world.app(greet=False)
    app.call("initialize", **EXPERIMENTAL)
    a, b, c = app.thread(), app.thread(cwd=str(world.outside)), app.thread()
    for thread in (b, c, a):
        app.turn(thread, say("hi"))
    assert world.run("exec", "hello").returncode == 0
    (ran,) = listed(app, sourceKinds=["exec"])
    app.call("thread/name/set", threadId=b, name="  Fix the\nÉtude ")
    assert app.take("thread/name/updated")["params"] == {"threadId": b, "threadName": "Fix the Étude"}
    for filters, expected in [
        ({}, [ran, c, b, a]),
        ({"sourceKinds": []}, [c, b, a]),
        ({"sortDirection": "asc"}, [a, b, c, ran]),
        ({"sortKey": "updated_at"}, [ran, a, c, b]),
        ({"sortKey": "recency_at", "sortDirection": "asc", "limit": 2}, [b, c]),
        ({"cwd": [str(world.outside), "/nowhere"]}, [b]),
        ({"searchTerm": "éTUDE"}, [b]),
        ({"searchTerm": "%"}, []),
        ({"idOrName": "fix the éTUDE"}, [b]),
        ({"idOrName": "fix"}, []),
        ({"idOrName": c[-8:]}, [c]),
        ({"idOrName": c[:-2]}, [c]),
        ({"modelProviders": ["other"]}, []),
        ({"includedThreadIds": [a, b], "excludedThreadIds": [b]}, [a]),
        ({"includedThreadIds": []}, []),
        ({"sortKey": "section_position", "sectionId": a}, []),
        ({"parentThreadId": a}, []),
        ({"archived": True}, []),
    ]:
        assert listed(app, **filters) == expected, filters
    second = app.call("thread/list", limit=2, cursor=app.call("thread/list", limit=2)["nextCursor"])
    assert listed(app, sortDirection="asc", cursor=second["backwardsCursor"]) == [b, c, ran]
    until(lambda: app.call("thread/loaded/list")["data"] == [a, b, c])
    assert app.call("thread/loaded/list", cursor=app.call("thread/loaded/list", limit=2)["nextCursor"])["data"] == [c]


def test_archiving_ends_the_turn_and_frees_the_servers_and_deleting_leaves_nothing(world):
    world.configure("tool_output_token_limit = 50", one=fake_server())
    app, onlooker = world.app(), world.app()
    thread = app.thread(sandbox="danger-full-access")
    app.tool(thread)
    turn = app.begin_turn(thread, call("exec_command", {"cmd": "seq 5000"}), say("a rare phrase", hold="forever"))
    app.take("item/agentMessage/delta")
    app.call("thread/archive", threadId=thread)
    assert app.end_of(turn)["status"] == "interrupted" and list((world.home / "spill").glob("*/*"))
    onlooker.take("thread/archived", threadId=thread)
    until(lambda: not world.servers())
    assert (listed(app), listed(app, archived=True)) == ([], [thread])
    with pytest.raises(RefusedError, match=f"session {thread} is archived"):
        app.call("thread/resume", threadId=thread)
    app.call("thread/name/set", threadId=thread, name="Put away")
    assert app.call("thread/unarchive", threadId=thread)["thread"]["name"] == "Put away"
    onlooker.take("thread/unarchived", threadId=thread)
    assert app.call("thread/loaded/list")["data"] == [] and listed(app) == [thread]

    app.call("thread/resume", threadId=thread)
    app.call("thread/delete", threadId=thread)
    onlooker.take("thread/deleted", threadId=thread)
    for method in ("thread/read", "thread/resume", "thread/delete", "thread/archive"):
        with pytest.raises(RefusedError, match="no rollout found"):
            app.call(method, threadId=thread)
    world.run("daemon", "stop")
    assert not list((world.home / "spill").iterdir())
    assert not [path for path in world.home.glob("threads.db*") if b"a rare phrase" in path.read_bytes()]


def test_a_turn_ends_for_its_client_however_early_it_is_put_away_and_however_slowly_that_reads(world):
    app, other = world.app(), world.app()
    held = [{"type": "text", "text": script(say("a", hold="ever"))}]
    for method in ("thread/archive", "thread/delete"):
        thread = app.thread()
        start = {"id": method, "method": "turn/start", "params": {"threadId": thread, "input": held}}
        app.write(f"{json.dumps(start)}\n{json.dumps(start | {'id': 0, 'method': method})}".encode())
        assert app.end_of(app.reply(method)["turn"]["id"])["status"] == "interrupted"

    for pieces in (1, 40):  # the second is more than is kept for a client
        thread = app.thread()
        other.call("thread/resume", threadId=thread)
        app.is_reading.clear()
        turn = other.begin_turn(thread, say("x" * 2_000_000, hold=f"first {pieces}"))
        other.take("item/agentMessage/delta", turnId=turn)
        more = [{"type": "text", "text": script(say(*["y" * 100_000] * pieces))}]
        other.call("turn/steer", threadId=thread, expectedTurnId=turn, input=more)
        world.model.release(f"first {pieces}")
        other.end_of(turn)
        other.call("thread/delete", threadId=thread)
        app.is_reading.set()
        assert app.end_of(turn)["status"] == "completed"


def test_pages_of_turns_and_items_and_a_revert_that_lasts(world):
    app = world.app()
    thread = app.thread()
    turns = [app.turn(thread, call("exec_command", {"cmd": "true"}), say(str(n)))["id"] for n in range(3)]
    first = app.call("thread/turns/list", threadId=thread, limit=2)
    assert [(each["id"], len(each["items"])) for each in first["data"]] == [(turns[2], 2), (turns[1], 2)]
    rest = app.call("thread/turns/list", threadId=thread, cursor=first["nextCursor"], itemsView="full")
    assert [len(each["items"]) for each in rest["data"]] == [3] and rest["nextCursor"] is None
    back = app.call("thread/turns/list", threadId=thread, cursor=rest["backwardsCursor"], sortDirection="asc")
    assert [each["id"] for each in back["data"]] == turns
    items = app.call("thread/items/list", threadId=thread)["data"]
    assert [each["item"] for each in items] == [item for turn in app.history(thread) for item in turn["items"]]
    anchor = {"type": "item", "itemId": items[3]["item"]["id"]}
    assert app.call("thread/items/list", threadId=thread, turnId=turns[1], cursor=anchor)["data"] == items[4:6]

    reverted = app.call("thread/revert", threadId=thread, beforeTurnId=turns[1])
    app.take("thread/reverted", threadId=thread)
    kept = app.call("thread/items/list", threadId=thread, cursor=reverted["itemsBackwardsCursor"], sortDirection="desc")
    assert kept["data"] == items[2::-1]
    for method, params in [
        ("thread/revert", {"beforeTurnId": turns[2]}),
        ("thread/fork", {"lastTurnId": turns[2]}),
        ("thread/turns/list", {"cursor": turns[2]}),
    ]:
        with pytest.raises(RefusedError, match=turns[2]):
            app.call(method, threadId=thread, **params)
    app.unload(thread)
    for resumed in (app.call(method, threadId=thread) for method in ("thread/fork", "thread/resume")):
        app.turn(resumed["thread"]["id"], say("again"))
        assert texts(world.model.requests[-1], "assistant") == ["0"]
    app.call("thread/revert", threadId=thread, beforeTurnId=turns[0])
    assert app.history(thread) == [] and thread in listed(app)


def test_injected_items_reach_the_model_in_place_and_no_viewer(world):
    def message(role, text):
        return {"type": "message", "role": role, "content": [{"type": "input_text", "text": text}]}

    app = world.app()
    thread = app.thread()
    app.call("thread/inject_items", threadId=thread, items=[message("developer", "first"), message("assistant", "2nd")])
    app.turn(thread, say("third"))
    made = {"type": "function_call", "call_id": "c", "name": "look", "arguments": "{}"}
    for bad in ([made], [{"type": "web_search_call"}], [message("user", "lost"), message("user", None)]):
        with pytest.raises(RefusedError, match=r"has no output|items\[\d\]"):
            app.call("thread/inject_items", threadId=thread, items=bad)
    answer = {"type": "function_call_output", "call_id": "c", "output": "seen"}
    app.call("thread/inject_items", threadId=thread, items=[made, answer, {"role": "assistant", "content": "fourth"}])
    app.unload(thread)
    app.call("thread/resume", threadId=thread)
    app.turn(thread, say("hi"))
    request = world.model.requests[-1]
    assert texts(request, "assistant") == ["2nd", "third", "fourth"] and texts(request, "developer")[-1] == "first"
    assert outputs(request) == ["seen"] and "lost" not in texts(request, "user")
    assert "fourth" not in json.dumps(app.history(thread))


def test_an_ephemeral_thread_works_and_forks_but_is_never_stored(world):
    app = world.app()
    started = app.call("thread/start", ephemeral=True)["thread"]
    thread = started["id"]
    app.turn(thread, say("a rare phrase"))
    fork = app.call("thread/fork", threadId=thread, ephemeral=True)["thread"]
    assert started["ephemeral"] and fork["ephemeral"] and fork["turns"] == app.history(thread)
    assert listed(app) == [] and app.call("thread/loaded/list")["data"] == [thread, fork["id"]]
    with pytest.raises(RefusedError, match="ephemeral"):
        app.call("thread/archive", threadId=thread)
    app.unload(thread)
    app.call("thread/delete", threadId=fork["id"])
    for gone in (thread, fork["id"]):
        with pytest.raises(RefusedError, match="no rollout found"):
            app.call("thread/resume", threadId=gone)
    assert not [path for path in world.home.glob("threads.db*") if b"a rare phrase" in path.read_bytes()]
