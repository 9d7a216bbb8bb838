"""Whole turns whose replies are refused, empty, cut off or repeated, or whose requests fail for no clear cause."""

import json
from itertools import count, pairwise

import pytest
from acp_editor import Editor
from harness import TRUSTED
from model_wire import APIS, Canned, Refusal, chunk

ODD_WORDS = Refusal(400, {"error": {"message": "Das passt nicht hinein"}})
STOPS = {
    "responses": {"cut": "max_output_tokens", "filtered": "content_filter"},
    "chat": {None: "stop", "cut": "length", "filtered": "content_filter"},
    "anthropic": {None: "end_turn", "cut": "max_tokens", "filtered": "refusal"},
}
_ids = count()


def reply(api, text="", command=None, stop=None):
    """The events of a reply with a message, a call of a command, both or neither."""
    reason, call_id = STOPS[api].get(stop, stop), f"call_{next(_ids)}"
    call = {"name": "exec_command", "arguments": json.dumps({"cmd": command})}
    if api == "responses":
        items = [{"type": "message", "content": [{"type": "output_text", "text": text}]}] * bool(text)
        items += [{"type": "function_call", "call_id": call_id, **call}] * bool(command)
        response = {"output": items, "incomplete_details": {"reason": reason}}
        return [{"type": f"response.{'incomplete' if stop else 'completed'}", "response": response}]
    if api == "chat":
        calls = [{"index": 0, "id": call_id, "function": call}] * bool(command)
        return [chunk(content=text, tool_calls=calls), chunk(reason), "[DONE]"]
    blocks = [{"type": "text", "text": text}] * bool(text)
    blocks += [{"type": "tool_use", "id": call_id, "name": "exec_command", "input": {"cmd": command}}] * bool(command)
    starts = [{"type": "content_block_start", "index": n, "content_block": each} for n, each in enumerate(blocks)]
    return [*starts, {"type": "message_delta", "delta": {"stop_reason": reason}}, {"type": "message_stop"}]


class Talk:
    """One daemon, with a provider for each API in front of one canned server."""

    def __init__(self, world, server):
        self.server = server
        entries = (f'model_providers.{api}_api={{base_url="{server.url}", wire_api="{api}"}}' for api in APIS)
        self.flags = [word for entry in entries for word in ("-c", entry)]
        self.app = world.app(*self.flags)

    def thread(self, api="chat"):
        return self.app.thread(modelProvider=f"{api}_api", model="m", **TRUSTED)

    def turn(self, thread, *answers, text="Go."):
        """Gives the turn's error, or None if it completed. `requests` then has the turn's requests."""
        self.server.answers = answers
        self.requests = self.server.requests = []
        begun = self.app.call("turn/start", threadId=thread, input=[{"type": "text", "text": text}])
        ended = self.app.end_of(begun["turn"]["id"])
        return None if ended["status"] == "completed" else ended["error"]["message"]

    def sent(self, index=-1):
        return json.dumps(self.requests[index])

    def each_request_extends_the_last(self):
        lists = [each.get("input") or each["messages"] for each in self.requests]
        return all(later[: len(earlier)] == earlier for earlier, later in pairwise(lists))


@pytest.fixture
def talk(world):
    with Canned() as server:
        yield Talk(world, server)


def up_to(limit, too_long):
    def answer(request):
        if len(json.dumps(request)) > limit:
            return too_long
        return reply("chat", "It fits." if request.get("tools") else "The summary.")

    return answer


def test_a_refused_reply_runs_nothing_is_not_kept_and_fails_the_turn(world, talk):
    cases = [(api, reply(api, "Half of it", "touch ran", "filtered")) for api in APIS]
    declined = {"type": "message", "content": [{"type": "refusal", "refusal": "Half of it is forbidden"}]}
    cases += [("responses", [{"type": "response.completed", "response": {"output": [declined]}}])]
    cases += [("chat", [chunk(refusal="Half of it is forbidden"), chunk("stop"), "[DONE]"])]
    for api, refused in cases:
        thread = talk.thread(api)
        assert "refused or filtered" in talk.turn(thread, refused) and len(talk.requests) == 1
        assert talk.turn(thread, reply(api, "Fine.")) is None and "Half of it" not in talk.sent()
    talk.server.answers = [reply("chat", "Half of it", stop="filtered")]
    result = world.run(*talk.flags, "-c", "model_provider=chat_api", "-m", "m", "exec", "--json", "Go.")
    assert result.returncode == 1 and "turn.failed" in result.stdout
    assert not (world.workspace / "ran").exists()


def test_a_reply_that_is_cut_off_runs_nothing_and_is_asked_for_again_up_to_five_times(world, talk):
    for api, stop in [*((api, "cut") for api in APIS), ("anthropic", "schema_enforcement_failed")]:
        cut = reply(api, "I will", "touch ran", stop)
        thread = talk.thread(api)
        assert "cut off 5 times" in talk.turn(thread, cut) and len(talk.requests) == 5
        assert talk.sent().count("your reply was cut off") == 4
        assert api == "anthropic" or talk.each_request_extends_the_last()  # Anthropic's cache marks move
        talk.app.unload(thread)
        talk.app.call("thread/resume", threadId=thread)
        assert talk.turn(thread, cut, reply(api, "Done.")) is None
        assert talk.sent().count("your reply was cut off") == 5
    assert not (world.workspace / "ran").exists()


def test_an_editor_is_given_the_stop_reason_and_the_cause(world, talk):
    editor = Editor(world, *talk.flags, "-c", "model_provider=anthropic_api", "-m", "m")
    session = editor.new()
    for stop, reason in (("filtered", "refusal"), ("cut", "max_tokens"), (None, "max_turn_requests")):
        talk.server.answers = [reply("anthropic", stop=stop)]
        ended = editor.reply(editor.begin_text(session, "Go."))
        assert ended["stopReason"] == reason and ended["_meta"]["moorage/error"] in editor.said()


def test_a_refused_prompt_leaves_an_editors_thread_unless_a_call_has_run(world, talk):
    editor = Editor(world, *talk.flags, "-c", "model_provider=chat_api", "-m", "m")
    session, refused = editor.new(), reply("chat", stop="filtered")
    turns = [
        ("<first>", "end_turn", [reply("chat", "Fine.")]),
        ("<refused>", "refusal", [refused]),
        ("<begun>", "refusal", [reply("chat", command="ls"), refused]),
        ("<last>", "end_turn", [reply("chat", "Fine.")]),
    ]
    for text, reason, talk.server.answers in turns:
        talk.requests = talk.server.requests = []
        assert editor.stop_reason(editor.begin_text(session, text)) == reason
    assert [text in talk.sent() for text, _, _ in turns] == [True, False, True, True]
    assert "Another client" not in editor.said()


def test_only_lasting_progress_makes_up_for_replies_that_were_cut_off(talk):
    cut = reply("chat", "I will", stop="cut")
    news, repeats = [reply("chat", command=f"echo {n}") for n in range(10)], [reply("chat", command="true")] * 10
    assert talk.turn(talk.thread(), *[cut] * 4, *news, *[cut] * 4, reply("chat", "Done.")) is None
    assert "cut off 5 times" in talk.turn(talk.thread(), *[cut] * 4, *repeats, cut, reply("chat", "Done."))
    assert "cut off 5 times" in talk.turn(talk.thread(), *(each for new in news for each in (cut, new)))
    assert len(talk.requests) == 9


def test_an_empty_reply_is_asked_for_once_more(talk):
    for api in APIS:
        assert talk.turn(talk.thread(api), reply(api), reply(api, "Here.")) is None and "no message" in talk.sent()
        assert "was empty" in talk.turn(talk.thread(api), reply(api, " \n")) and len(talk.requests) == 2
    thought = [chunk(reasoning_content="Hm."), chunk("stop")]
    assert "was empty" in talk.turn(talk.thread(), reply("chat", command="true"), thought) and len(talk.requests) == 3


def test_a_request_that_is_too_long_is_compacted_however_the_server_says_so(talk):
    in_stream = [{"error": {"code": 400, "message": "Das passt nicht hinein"}}]
    for too_long in (ODD_WORDS, in_stream, reply("chat"), reply("chat", stop="model_context_window_exceeded")):
        thread = talk.thread()
        assert talk.turn(thread, reply("chat", "long " * 20_000)) is None
        assert talk.turn(thread, up_to(40_000, too_long), text="The task.") is None
        assert talk.app.items("agentMessage")[-1]["text"] == "It fits." and "The task." in talk.sent()
        assert "long long" not in talk.sent() or "excerpt" in talk.app.all("warning")[-1]["message"]
        retried = talk.requests[-1]["messages"]
        talk.app.unload(thread)
        talk.app.call("thread/resume", threadId=thread)
        assert talk.turn(thread, up_to(40_000, too_long)) is None and len(talk.requests) == 1
        assert talk.requests[0]["messages"][: len(retried)] == retried


def test_a_trial_compaction_that_does_not_help_leaves_no_trace(talk):
    thread = talk.thread()
    assert talk.turn(thread, reply("chat", "The port is 8123.")) is None
    error = talk.turn(thread, ODD_WORDS, reply("chat", "The summary."), Refusal(400, "another cause"))
    assert "Das passt" in error and len(talk.requests) == 3 and "The summary." in talk.sent()
    assert talk.turn(thread, reply("chat", "Yes.")) is None
    assert "8123" in talk.sent() and "The summary." not in talk.sent() and not talk.app.items("contextCompaction")


def test_no_trial_is_made_if_the_cause_is_known_or_a_larger_request_was_answered(talk):
    thread = talk.thread()
    assert talk.turn(thread, reply("chat", "Hello.")) is None
    assert talk.turn(thread, Refusal(400, "Your credit balance is too low")) and len(talk.requests) == 1
    counted = [{"choices": [], "usage": {"prompt_tokens": 4000}}, *reply("chat", "Read.")]
    assert talk.turn(thread, counted, text="long " * 2000) is None
    talk.app.call("thread/revert", threadId=thread, beforeTurnId=talk.app.history(thread)[-1]["id"])
    assert "Das passt" in talk.turn(thread, ODD_WORDS) and len(talk.requests) == 1
    talk.app.unload(thread)
    talk.app.call("thread/resume", threadId=thread)
    assert "Das passt" in talk.turn(thread, ODD_WORDS) and len(talk.requests) == 1


def test_what_a_client_adds_during_a_trial_is_kept(talk):
    def summary(_):
        talk.app.call("thread/inject_items", threadId=thread, items=[{"role": "user", "content": "Meanwhile"}])
        return reply("chat", "The summary.")

    thread = talk.thread()
    assert talk.turn(thread, reply("chat", "Hello.")) is None
    assert talk.turn(thread, ODD_WORDS, summary, reply("chat", "It fits.")) is None
    assert talk.turn(thread, reply("chat", "Yes.")) is None and talk.sent().count("Meanwhile") == 1


def test_a_model_that_repeats_itself_is_told_so_and_then_stopped(talk):
    error = talk.turn(talk.thread(), lambda _: reply("chat", command='echo "1 failed in 0.$$s"'))
    assert "kept repeating itself" in error and 10 < len(talk.requests) <= 30
    assert "repeating yourself" in talk.sent(5) and talk.each_request_extends_the_last()


@pytest.mark.parametrize("command", ["cat note", "cat note > /dev/null"])  # side by side, and one by one
def test_replies_full_of_one_call_are_stopped_within_thirty_calls(world, talk, command):
    (world.workspace / "note").write_text("The same.")
    function = {"name": "exec_command", "arguments": json.dumps({"cmd": command})}
    calls = [{"index": n, "id": f"call_{n}", "function": function} for n in range(40)]
    assert "kept repeating itself" in talk.turn(talk.thread(), [chunk(tool_calls=calls), chunk("stop"), "[DONE]"])
    assert len(talk.app.items("commandExecution")) <= 30 and len(talk.requests) == 2
    assert "repeating yourself" in talk.sent() and talk.sent().count('"role": "tool"') == 40


def test_the_wait_for_an_overloaded_provider_is_shown_and_can_be_interrupted(talk):
    talk.server.answers = [Refusal(529, "Overloaded", {"Retry-After": "200"})]
    turn = talk.app.call("turn/start", threadId=(thread := talk.thread()), input=[{"type": "text", "text": "Go."}])
    assert "up to 5 minutes" in talk.app.take("error", willRetry=True)["params"]["error"]["message"]
    talk.app.call("turn/interrupt", threadId=thread, turnId=turn["turn"]["id"])
    assert talk.app.end_of(turn["turn"]["id"])["status"] == "interrupted"
