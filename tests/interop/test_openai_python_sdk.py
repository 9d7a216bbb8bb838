"""OpenAI's own Python SDK, unmodified, with moorage as its binary."""

import importlib
import os

import pytest
from e2e.test_sdk import add_file, touch
from gateway_wire import Viewer
from harness import outputs
from interop.conftest import NODE_MODULES

from moorage.testing import call, say, script


@pytest.fixture
def openai_codex(monkeypatch):
    monkeypatch.syspath_prepend(NODE_MODULES.parent / "python")
    return importlib.import_module("openai_codex")


@pytest.fixture
def codex(openai_codex, world, tap, monkeypatch):
    """Ends by checking every frame that moorage sent."""
    for name in os.environ.keys() - {"PYTEST_CURRENT_TEST"}:  # the SDK passes its whole environment on
        monkeypatch.delenv(name)
    config = openai_codex.CodexConfig(codex_bin=tap.executable, cwd=str(world.workspace), env=world.env)
    with openai_codex.Codex(config) as codex:
        yield codex
    tap.check()


def statuses(result, kind):
    return [item.root.status.value for item in result.items if item.root.type == kind]


def test_a_turn_with_a_command_and_a_patch(openai_codex, codex, world):
    thread = codex.thread_start(sandbox=openai_codex.Sandbox.workspace_write)
    result = thread.run(
        script(add_file("new.txt"), call("exec_command", {"cmd": "cat new.txt"}), say("All ", "done.", think="hm"))
    )
    assert result.final_response == "All done." and result.usage.total.output_tokens == 3
    assert statuses(result, "fileChange") == statuses(result, "commandExecution") == ["completed"]
    assert (world.workspace / "new.txt").read_text() == "hello\n" and "hello" in outputs(world.model.requests[-1])[-1]


def test_an_escalation_is_declined_and_never_reaches_a_client_that_accepts_all(openai_codex, codex, world, tap):
    thread = codex.thread_start(sandbox=openai_codex.Sandbox.read_only)
    result = thread.run(script(touch("escaped"), add_file("patched")))
    assert statuses(result, "commandExecution") == statuses(result, "fileChange") == ["declined"]
    assert list(world.workspace.iterdir()) == []
    assert ["reviewer" in told for told in outputs(world.model.requests[-1])] == [True, True]
    assert [frame for frame in tap.sent() if "method" in frame and "id" in frame] == []


def test_a_page_that_watches_is_asked_and_the_sdk_is_not(openai_codex, codex, world, tap):
    thread, page = codex.thread_start(sandbox=openai_codex.Sandbox.read_only), Viewer(world)
    page.snapshot(thread.id)
    turn = thread.turn(script(touch("refused"), touch("allowed")))
    for choice in ("deny", "once"):
        asked = page.event("approval.request")["payload"]
        answer = {key: asked[key] for key in ("prompt_id", "execution_generation")}
        assert page.call("approval.respond", session_id=thread.id, choice=choice, **answer) == {"status": "resolved"}
    assert statuses(turn.run(), "commandExecution") == ["declined", "completed"]
    assert [each.name for each in world.workspace.iterdir()] == ["allowed"]
    assert [frame for frame in tap.sent() if "method" in frame and "id" in frame] == []


def test_its_other_calls(codex, world):
    assert codex.account().account is None and "scripted" in [model.id for model in codex.models().data]
    thread = codex.thread_start(developer_instructions="Be brief.")
    assert thread.run(script(say("{}")), output_schema={"type": "object"}).final_response == "{}"

    steered = thread.turn(script(say("first", hold="steered")))
    steered.steer(script(say("second")))
    world.model.release("steered")
    assert steered.run().final_response == "second"
    interrupted = thread.turn(script(say("never", hold="forever")))
    interrupted.interrupt()
    assert interrupted.run().status.value == "interrupted"
    with pytest.raises(RuntimeError, match="scripted failure 400"):
        thread.run(script(say(fail=[400])))

    thread.set_name("Mine")
    read = thread.read(include_turns=True).thread
    assert (read.name, len(read.turns)) == ("Mine", 4)
    fork = codex.thread_fork(thread.id, include_turns=False)
    assert fork.run(script(say("forked"))).final_response == "forked"
    assert [each.id for each in codex.thread_list().data] == [fork.id, thread.id]
    codex.thread_archive(thread.id)
    assert [each.id for each in codex.thread_list(archived=True).data] == [thread.id]
    codex.thread_unarchive(thread.id)
    resumed = codex.thread_resume(thread.id, include_turns=False)
    assert resumed.run(script(say("back"))).final_response == "back"
    resumed.compact()
    assert codex.thread_start(ephemeral=True).run(script(say("gone"))).final_response == "gone"
