"""Sub-agents' items, threads and frames are in Codex's shapes."""

from moorage.testing import call, say, script


def test_their_frames_fit_the_schema(world, codex_schema):
    app = world.app(greet=False)
    app.call("initialize", clientInfo={"name": "test"}, capabilities={"experimentalApi": True})
    parent, target = app.thread(), {"target": "Sloop"}
    app.turn(
        parent,
        call("spawn_agent", {"message": script(say("one")), "agent_type": "explorer"}),
        call("wait_agent", {"targets": ["Sloop"]}),
        call("send_input", target | {"message": script(say(hold="never"))}),
        call("close_agent", target),
        call("resume_agent", {"id": "Sloop"}),
        call("spawn_agent", {"message": "Fail.", "provider": "none"}),
    )
    calls = [(each["tool"], each["status"]) for each in app.items("collabAgentToolCall")]
    done = [(tool, "completed") for tool in ("spawnAgent", "wait", "sendInput", "closeAgent", "resumeAgent")]
    assert calls == [*done, ("spawnAgent", "failed")]
    for method in ("item/started", "item/completed", "turn/started", "turn/completed", "thread/status/changed"):
        for params in app.all(method):
            codex_schema("ServerNotification", {"method": method, "params": params})
    codex_schema("ThreadListResponse", listed := app.call("thread/list", ancestorThreadId=parent))
    codex_schema("ThreadReadResponse", app.call("thread/read", threadId=parent, includeTurns=True))
    codex_schema("ThreadResumeResponse", app.call("thread/resume", threadId=listed["data"][0]["id"]))
