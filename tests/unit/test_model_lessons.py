"""What a refusal makes an adapter change, and what the thread remembers of it."""

import json
from contextlib import nullcontext

import pytest
from model_wire import APIS, PNG, Asker, Canned, Refusal, chunk, ending, ran, recorded, user
from stand_ins import Claude, Gemini, Kimi, OpenAi, OpenRouter
from stand_ins.base import SAY, THINK, calling
from stand_ins.chat import PLACEHOLDER

from moorage.domain.errors import ModelError
from moorage.domain.items import Text, UserMessage
from moorage.domain.models import by_name
from moorage.providers.base import Note
from moorage.providers.lessons import Lessons

LOOK = calling("look")


@pytest.fixture
def canned():
    with Canned() as server:
        yield server


def fine(api):
    """The events of a reply that says one word."""
    said = {"type": "message", "content": [{"type": "output_text", "text": "Fine."}]}
    first = {
        "responses": {"type": "response.output_item.done", "item": said},
        "chat": chunk(content="Fine."),
        "anthropic": {"type": "content_block_start", "content_block": {"type": "text", "text": "Fine."}},
    }
    return [first[api], *ending(api)]


def counts(server, text):
    return [json.dumps(body).count(text) for body in server.requests]


def talk(vendor, *plans):
    """Has the vendor give these replies, and returns its asker and the history."""
    ask, history, vendor.plans = Asker(vendor.url, vendor.api), [user("Go.")], list(plans)
    for _ in plans:
        history += recorded(ask(*history, model=vendor.model))
    vendor.requests.clear()
    return ask, history


@pytest.mark.parametrize(
    ("api", "model", "objection", "text"),
    [
        ("chat", "m", "Unrecognized request argument supplied: stream_options", "stream_options"),
        ("chat", "~anthropic/claude-opus-latest", "cache_control: Extra inputs are not permitted", "cache_control"),
        ("chat", "m", "Assistant message must have either content or tool_calls, but not both.", "Fine."),
        ("responses", "gpt-5", "Your organization must be verified to generate reasoning summaries.", '"summary"'),
        ("responses", "gpt-5", "Unsupported parameter: 'reasoning' is not supported with this model.", '"reasoning"'),
        ("responses", "m", "Unexpected message role.", '"developer"'),
        ("responses", "m", "System message must be at the beginning.", '"developer"'),
        ("anthropic", "claude-opus-5-6", "thinking.adaptive.display: Extra inputs are not permitted", '"display"'),
        *((api, "m", "Could not process image", "iVBOR") for api in APIS),
    ],
)
def test_a_refusal_is_paid_for_once(canned, api, model, objection, text):
    canned.answers = [fine(api)]
    said = Asker(canned.url, api)(model=model).said[0]
    canned.answers, canned.requests = [Refusal(400, objection), fine(api)], []
    ask, later = Asker(canned.url, api), UserMessage("d", (Text("<later>"),), is_developers=True)
    history = [Note("developer", "<rules>"), user("Hi.", PNG), said, ran(part=said.part), later]
    for _ in range(2):
        ask(*history, model=model, known=by_name(model))
    assert [bool(each) for each in counts(canned, text)] == [True, False, False]
    assert counts(canned, "<rules>") == counts(canned, "<later>") == [1, 1, 1]


@pytest.mark.parametrize(("before", "expected"), [([], [1, 0]), ([chunk(content="Well")], [1])])
def test_an_objection_inside_the_stream_counts_if_the_reply_has_not_begun(canned, before, expected):
    canned.answers = [[*before, {"error": {"code": 400, "message": "Could not process image"}}], fine("chat")]
    with pytest.raises(ModelError, match="Could not process") if before else nullcontext():
        Asker(canned.url, "chat")(user(PNG))
    assert counts(canned, "iVBOR") == expected


def test_a_concession_that_did_not_help_is_not_remembered(canned):
    canned.answers = [*[Refusal(400, "No such model for this image.")] * 2, fine("chat")]
    ask, prompt = Asker(canned.url, "chat"), user(PNG)
    with pytest.raises(ModelError, match="No such model"):
        ask(prompt)
    ask(prompt)
    assert counts(canned, "iVBOR") == [1, 0, 1]


def test_a_lesson_holds_only_for_the_model_that_taught_it(canned):
    canned.answers = [Refusal(400, "prompt_cache_key is unknown"), fine("chat")]
    ask = Asker(canned.url, "chat")
    ask(model="one")
    ask(model="other")
    assert counts(canned, "prompt_cache_key") == [1, 0, 1]


@pytest.mark.parametrize(
    ("objection", "later"),
    [("image input is not supported", 0), ("No endpoints found that support image input", 0), ("Bad image data", 1)],
)
def test_a_new_image_is_sent_unless_the_model_takes_none(canned, objection, later):
    canned.answers = [Refusal(400, objection), fine("chat")]
    ask, first = Asker(canned.url, "chat"), user(PNG)
    ask(first)
    ask(first, user(PNG))
    assert counts(canned, "iVBOR") == [1, 0, later]


@pytest.mark.parametrize(
    ("objection", "text"),
    [("service_tier", "flex"), ("Invalid text.format", "json_schema"), ("image input is not supported", "iVBOR")],
)
def test_a_lesson_that_costs_the_user_something_outlasts_a_reload_and_is_named_once(canned, objection, text):
    stored = {}

    async def store(lessons):
        stored.update(lessons)

    canned.answers = [Refusal(400, objection), fine("responses")]
    ask = Asker(canned.url, "responses")
    for reminders in (0, 1):
        ask.lessons = Lessons(stored, store, ask.warnings.append)
        for _ in range(2):
            ask(user(PNG), service_tier="flex", output_schema={"type": "object"})
        assert len(ask.warnings) == reminders
    ask(service_tier="priority")
    assert counts(canned, text) == [1, 0, 0, 0, 0, 0] and counts(canned, "priority")[-1]


def test_a_refused_schema_says_nothing_of_another(canned):
    canned.answers = [Refusal(400, "Invalid schema for response_format"), fine("chat")]
    ask = Asker(canned.url, "chat")
    for kind in ("array", "array", "object"):
        ask(output_schema={"type": kind})
    assert counts(canned, "response_format") == [1, 0, 0, 1]


def test_the_beta_header_joins_the_users_own_and_goes_if_it_is_refused(canned):
    seen = []

    def answer(_):
        seen.append(canned.last_headers["anthropic-beta"])
        return Refusal(400, "invalid beta flag") if "," in seen[-1] else fine("anthropic")

    canned.answers = [answer]
    Asker(canned.url, "anthropic", http_headers={"Anthropic-Beta": "own"})(model="claude-opus-5-6")
    assert seen == ["own,thinking-binding-controls-2026-08-01", "own"]


def test_claude_keeps_the_thinking_before_a_change():
    with Claude() as vendor:
        ask, history = talk(vendor, *[[THINK, LOOK]] * 3)
        history.insert(3, user("An edit."))
        for _ in range(2):
            ask(*history, model=vendor.model)
    assert (counts(vendor, "seal-"), len(ask.warnings)) == ([3, 1, 1], 1)


@pytest.mark.parametrize(("forgotten", "expected"), [(1, [3, 2, 2]), (3, [3, 2, 0, 0])])
def test_openai_loses_the_named_reasoning_and_at_a_second_refusal_the_rest(forgotten, expected):
    with OpenAi() as vendor:
        ask, history = talk(vendor, *[[THINK, LOOK]] * 3)
        for name in list(vendor.prefixes)[:forgotten]:
            del vendor.prefixes[name]
        vendor.judge = lambda body, judge=vendor.judge: judge(body)[:0]  # a model that does not check its prefix
        for _ in range(2):
            ask(*history, model=vendor.model)
    assert counts(vendor, "seal-") == expected and "pairs" not in vendor.broken


def test_ids_go_if_the_provider_misses_the_reasoning_that_it_dropped_itself():
    with OpenAi() as vendor:
        ask, history = talk(vendor, [THINK, SAY, LOOK])
        ask(*history, model=vendor.model, instructions="Changed.")
        vendor.dropped.clear()
        ask(*history, model=vendor.model, instructions="Changed.")
    assert (counts(vendor, "seal-"), counts(vendor, "fc_")) == ([1, 0, 0], [1, 1, 0])


def test_reasoning_that_only_belongs_to_an_earlier_turn_is_no_cause_for_a_warning(canned):
    with OpenAi() as vendor:
        _, history = talk(vendor, [THINK, SAY])
    removal = {"type": "reasoning", "id": "rs_1", "action": "removed", "reason": "turn_boundary"}
    canned.answers = [[{"type": "response.completed", "response": {"input_transformations": [removal]}}]]
    ask = Asker(canned.url, "responses")
    for _ in range(2):
        ask(*history, user("More."), model=vendor.model)
    assert (counts(canned, "seal-"), ask.warnings) == ([1, 1], [])


def test_rejected_reasoning_stays_out_though_the_next_try_fails_too():
    with Claude() as vendor:
        ask, history = talk(vendor, [THINK, LOOK])
        vendor.signed.clear()
        vendor.answers.insert(1, Refusal(402, "Pay up"))
        vendor.answers.append(vendor.answers[0])
        with pytest.raises(ModelError, match="Pay up"):
            ask(*history, model=vendor.model)
        ask(*history, model=vendor.model)
    assert counts(vendor, "seal-") == [1, 0, 0]


@pytest.mark.parametrize("kind", [Gemini, OpenRouter])
def test_a_signature_that_is_missing_or_rejected_becomes_googles_placeholder(kind):
    with kind() as vendor:
        ask, history = talk(vendor, [LOOK, LOOK])
        ask(*history, ran("foreign"), model=vendor.model)
        assert counts(vendor, "seal-")[-1] == 1 and counts(vendor, PLACEHOLDER)[-1]
        vendor.signed.clear()
        vendor.broken.clear()
        for _ in range(2):
            ask(*history, model=vendor.model)
    assert counts(vendor, "seal-")[-2:] == [0, 0] and vendor.broken == ["signatures"] and len(ask.warnings) == 1


def test_a_signature_follows_an_id_that_needs_a_stand_in(canned):
    with OpenRouter() as vendor:
        _, history = talk(vendor, [LOOK])
    canned.answers = [Refusal(400, "Invalid 'messages[2].tool_calls[0].id': string too long."), fine("chat")]
    Asker(canned.url, "chat")(*history, model=vendor.model)
    before, after = (body["messages"][2] for body in canned.requests)
    assert before["tool_calls"][0]["id"] != after["tool_calls"][0]["id"] == after["reasoning_details"][0]["id"]


def test_an_id_that_comes_twice_gets_a_stand_in_of_the_same_form():
    with Kimi() as vendor:
        vendor.call_id = lambda name, _: f"functions.{name}:0"
        ask, history = talk(vendor, [LOOK], [LOOK])
        ask(*history, model=vendor.model)
    results = [each["tool_call_id"] for each in vendor.requests[0]["messages"] if each["role"] == "tool"]
    assert results == ["functions.look:0", "functions.look:1"]


def test_a_server_that_refuses_its_own_reasoning_field_gets_none(canned):
    objection = "'messages.2' : for 'role:assistant': property 'reasoning' is unsupported"
    canned.answers = [[chunk(reasoning="Hm."), *fine("chat")], Refusal(400, objection), fine("chat")]
    ask = Asker(canned.url, "chat")
    ask(user("Hi."), *ask().said, user("More."))
    assert counts(canned, "Hm.") == [0, 1, 0]


def test_any_message_of_a_response_goes_back_with_all_that_it_had(canned):
    parts = [{"type": "output_text", "text": text, "annotations": [{"type": "url_citation"}]} for text in "ab"]
    message = {"type": "message", "role": "assistant", "status": "incomplete", "content": parts}
    call = {"type": "function_call", "call_id": "c" * 60, "name": "look", "arguments": " { }", "namespace": "n"}
    output = [call, message | {"id": "msg_1"}, message | {"id": "msg_2", "content": [parts[0] | {"text": ""}]}]
    canned.answers = [[{"type": "response.completed", "response": {"output": output}}]]
    ask = Asker(canned.url, "responses")
    ask(user("Hi."), *recorded(ask()))
    assert canned.requests[1]["input"][1:4] == output


@pytest.mark.parametrize(("model", "asked"), [("gpt-6.2-sol", {"summary": "auto"}), ("gpt-4.1", None), ("m", None)])
def test_a_model_that_thinks_is_asked_for_a_summary_without_an_effort(canned, model, asked):
    canned.answers = [fine("responses")]
    Asker(canned.url, "responses")(model=model, known=by_name(model))
    assert canned.requests[0].get("reasoning") == asked
