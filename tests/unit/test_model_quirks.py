"""Where one API, or one server of it, differs from the rest."""

import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from model_wire import APIS, Asker, Canned, Refusal, check_request, chunk, ending, ran, recorded, user

from moorage.domain.errors import ContextOverflowError, KeyRefusedError, ModelError
from moorage.domain.events import Usage
from moorage.providers.base import Piece
from moorage.providers.failures import TransientError, breakdown, refusal
from moorage.testing import call, script
from moorage.testing.apis.anthropic import AnthropicApi
from moorage.testing.apis.base import PlannedReply, Point
from moorage.testing.apis.chat import ChatApi
from moorage.testing.apis.responses import ResponsesApi


@pytest.fixture
def canned():
    with Canned() as server:
        yield server


def part(arguments=None, name=None, **fields):
    return fields | {"function": {"name": name, "arguments": arguments}}


A, B = '{"a":1}', '{"b":2}'


@pytest.mark.parametrize(
    "fragments",
    [
        pytest.param([part(A, "f", id="1", index=0), part(B, "f", id="2", index=0)], id="one index"),
        pytest.param([part({"a": 1}, "f", id="1", index=0), part({"b": 2}, "f", id="2", index=1)], id="objects"),
        pytest.param(
            [part(A[:3], "f", id="1"), part(A[3:], ""), part("", "f", id="2"), part(B, "", id="")], id="no index"
        ),
        pytest.param([part(A, "f"), part(B, "f")], id="no index or id"),
        pytest.param([part(A, "f", id="1", index=0), part(B, "f", id="1", index=1)], id="one id"),
        pytest.param([part(A[:3], "f", id="1"), part(A[3:], "f", id="1"), part(B, "f", id="2")], id="repeated name"),
        pytest.param([part(A[:3], "f", id="1"), part(A[3:], id="x"), part(B, "f", id="2")], id="an id for each chunk"),
        pytest.param([part("{}", "f", id="1"), part(A), part({}, "f", id="2"), part(B)], id="placeholder"),
        pytest.param(
            [part("", "f", id="1", index=0), part("", "f", id="2", index=1), part(B, index=1), part(A, index=0)],
            id="interleaved",
        ),
    ],
)
def test_streamed_calls_are_told_apart_whatever_the_finish_reason(canned, fragments):
    canned.answers = [[*(chunk(tool_calls=[each]) for each in fragments), chunk("stop")]]
    assert [(each.name, each.arguments) for each in Asker(canned.url, "chat")().calls] == [("f", A), ("f", B)]


def test_a_call_with_no_arguments_gets_an_empty_object(canned):
    canned.answers = [[chunk(tool_calls=[part("", "f", id="1")]), "[DONE]"]]
    assert [each.arguments for each in Asker(canned.url, "chat")().calls] == ["{}"]


@pytest.mark.parametrize("field", ["reasoning_content", "reasoning"])
def test_reasoning_goes_back_in_the_field_that_it_came_in(canned, field):
    canned.answers = [[chunk(**{field: "H"}), chunk(**{field: "m"}), chunk("stop", tool_calls=[part(A, "f", id="1")])]]
    ask = Asker(canned.url, "chat")
    ask(user("Hi."), *recorded(ask()))
    assert {key: value for key, value in canned.requests[1]["messages"][2].items() if "reason" in key} == {field: "Hm"}


def test_a_server_that_demands_reasoning_gets_a_blank_for_another_models_call(canned):
    canned.answers = [Refusal(400, "The `reasoning_content` in the thinking mode must be passed back"), ending("chat")]
    Asker(canned.url, "chat")(user("Hi."), ran())
    assert [body["messages"][2].get("reasoning_content") for body in canned.requests] == [None, ""]


def test_a_routers_signed_reasoning_and_a_calls_signature_go_back_whole(canned):
    block, signed = {"type": "reasoning.text", "index": 0}, {"google": {"thought_signature": "s"}}
    pieces = [chunk(reasoning=text, reasoning_details=[block | {"text": text}]) for text in "Hm"]
    last = chunk(
        "stop", reasoning_details=[block | {"signature": "z"}], tool_calls=[part(A, "f", id="1", extra_content=signed)]
    )
    canned.answers = [[*pieces, last]]
    ask = Asker(canned.url, "chat")
    history = [user("Hi."), *recorded(ask())]
    ask(*history)
    message = canned.requests[-1]["messages"][2]
    assert message["reasoning_details"] == [block | {"text": "Hm", "signature": "z"}]
    assert message["tool_calls"][0]["extra_content"] == signed
    ask(*history, model="anthropic/other")
    assert "signature" not in json.dumps(canned.requests[-1]) and canned.requests[-1]["cache_control"]


def test_a_local_models_plain_reasoning_is_shown_and_goes_back_through_responses(canned):
    item = {"type": "reasoning", "id": "rs_1", "summary": [], "content": [{"type": "reasoning_text", "text": "Hm"}]}
    events = [
        {"type": "response.reasoning_text.delta", "delta": "Hm"},
        {"type": "response.output_item.done", "item": item},
    ]
    canned.answers = [events + ending("responses")]
    ask = Asker(canned.url, "responses")
    (thought,) = ask().said
    assert thought.summary == ("Hm",) and ask.heard == [Piece("reasoning", 0, "Hm")]
    ask(user("Hi."), thought, ran(part=thought.part))
    assert canned.requests[-1]["input"][1] == item


@pytest.mark.parametrize(
    ("name", "effort", "thinking", "config"),
    [
        ("claude-opus-5-6", None, {"type": "adaptive", "display": "summarized"}, None),
        ("claude-opus-4-6", None, None, None),
        ("claude-opus-5-6", "none", {"type": "disabled"}, None),
        ("claude-opus-4-6", "minimal", {"type": "adaptive", "display": "summarized"}, {"effort": "low"}),
        ("claude-haiku-4-5", "low", {"type": "enabled", "budget_tokens": 4096}, None),
        ("claude-opus-4-5-20251101", "max", {"type": "enabled", "budget_tokens": 48000}, None),
    ],
)
def test_an_effort_becomes_the_thinking_that_the_model_has(model, name, effort, thinking, config):
    Asker(model.url, "anthropic")(model=name, effort=effort)
    (body,) = model.requests
    check_request("anthropic", body)
    assert (body.get("thinking"), body.get("output_config"), body["max_tokens"]) == (thinking, config, 64000)


def test_a_model_that_refuses_adaptive_thinking_gets_a_budget(canned):
    canned.answers = [Refusal(400, "adaptive thinking is not supported on this model"), ending("anthropic")]
    Asker(canned.url, "anthropic")(effort="low")
    assert [body["thinking"]["type"] for body in canned.requests] == ["adaptive", "enabled"]


def test_a_budget_is_withheld_from_a_run_of_calls_that_began_without_thinking(model):
    ask, fields = Asker(model.url, "anthropic"), {"model": "claude-haiku-4-5", "effort": "low"}
    own = recorded(ask(user(script(call("look", think="Hm."))), **fields))
    for history in ([*own, ran()], [ran("a"), ran("b")], [ran(), *own]):
        ask(user("Hi."), *history, **fields)
    assert ["thinking" in json.dumps(body) for body in model.requests[1:]] == [True, False, False]


def test_cache_marks_follow_the_end_of_the_history(model):
    Asker(model.url.removesuffix("/v1"), "anthropic")(user("Hi."), ran("a"), ran("b"))
    (body,) = model.requests
    marked = [index for index, message in enumerate(body["messages"]) if "cache_control" in message["content"][-1]]
    assert marked == [2, 4] and "cache_control" in body["system"][-1] and "cache_control" in body["tools"][-1]
    assert model.paths == ["/v1/messages"]


def test_hidden_thinking_keeps_its_place_and_late_usage_adds_to_the_first(canned):
    blocks = [{"type": "redacted_thinking", "data": "x"}, {"type": "text", "text": "Hi"}]
    canned.answers = [
        [
            {"type": "message_start", "message": {"usage": {"input_tokens": 7, "output_tokens": 1}}},
            {"type": "ping"},
            *({"type": "content_block_start", "index": i, "content_block": block} for i, block in enumerate(blocks)),
            {
                "type": "message_delta",
                "delta": {"stop_reason": "end_turn"},
                "usage": {"input_tokens": None, "output_tokens": 5},
            },
        ]
    ]
    ask = Asker(canned.url, "anthropic")
    reply = ask()
    assert ask.heard == [Piece("reasoning", 0, ""), Piece("message", 0, "Hi")] and reply.usage == Usage(7, 0, 5)
    ask(user("Hi."), *reply.said, user("More."))
    assert canned.requests[-1]["messages"][1]["content"] == blocks


def test_running_out_of_context_in_a_reply_is_an_overflow(canned):
    canned.answers = [[{"type": "message_delta", "delta": {"stop_reason": "model_context_window_exceeded"}}]]
    with pytest.raises(ContextOverflowError):
        Asker(canned.url, "anthropic")()


@pytest.mark.parametrize(
    ("status", "message"),
    [
        (400, "request (4476 tokens) exceeds the available context size (4096 tokens)"),
        (400, "The number of tokens to keep from the initial prompt is greater than the context length"),
        (400, "the model is loaded with context length of only 4096 tokens"),
        (500, "the input length exceeds the context length"),
        (400, "This model's maximum context length is 4096 tokens and your request has 5000 input tokens"),
        (400, "The decoder prompt (length 5000) is longer than the maximum model length of 4096"),
        (400, "The input (5000 tokens) is longer than the model's context length (4096 tokens)"),
        (400, "input length and `max_tokens` exceed context limit: 190000 + 32000 > 200000"),
        (400, "The input token count (1200000) exceeds the maximum number of tokens allowed"),
        (400, "Input is too long for requested model."),
        (429, "Request too large for this model on tokens per min (TPM): Limit 30000, Requested 50000"),
    ],
)
def test_each_servers_words_for_an_overflow(status, message):
    for body in (
        message,
        {"error": message},
        [{"error": {"message": message}}],
        {"object": "error", "message": message},
    ):
        assert isinstance(refusal("", body, status, {}), ContextOverflowError)


@pytest.mark.parametrize("message", ["Too many tokens, please wait", "Would exceed the rate limit of input tokens"])
def test_a_rate_limit_on_tokens_is_no_overflow(message):
    assert isinstance(refusal("", {"error": {"message": message}}, 429, {}), TransientError)


def places(value):
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield value, key
        yield from places(inner)


@pytest.mark.parametrize("api", APIS)
def test_nonsense_anywhere_in_a_stream_gives_a_reply_or_a_model_error(canned, api):
    step = {"think": "Hm", "say": ["a"], "calls": [("f", A)]}
    played = {"responses": ResponsesApi, "chat": ChatApi, "anthropic": AnthropicApi}[api]().events(
        PlannedReply("x", step, "m", 1)
    )
    sound = json.dumps([event for event in played if not isinstance(event, Point)])
    ask = Asker(canned.url, api, stream_max_retries=0)

    @settings(max_examples=150)
    @given(st.lists(st.tuples(st.integers(0, 999), st.sampled_from([None, -1, 1.5, "", [], [None], {}, {"a": []}]))))
    def check(damage):
        events = json.loads(sound)
        spots = list(places(events))
        for index, value in damage:
            holder, key = spots[index % len(spots)]
            holder[key] = value
        canned.answers = [events]
        with suppress(ModelError):
            ask(user("Hi."), *recorded(ask()))

    check()


@pytest.mark.parametrize("error", [{"code": 401}, {"type": "authentication_error"}, {"code": "invalid_api_key"}])
def test_a_key_can_be_refused_inside_a_stream(error):
    assert isinstance(breakdown("", {"error": error | {"message": "No."}}), KeyRefusedError)


@pytest.mark.parametrize("api", ["responses", "chat"])
def test_the_tier_and_the_verbosity_are_sent_and_a_refused_verbosity_is_left_out(canned, api):
    canned.answers = [Refusal(400, "Unsupported value: 'verbosity' does not support 'low'."), ending(api)]
    Asker(canned.url, api)(service_tier="flex", verbosity="low")
    sent = [(body["service_tier"], body.get("text", body).get("verbosity")) for body in canned.requests]
    assert sent == [("flex", "low"), ("flex", None)]


def test_a_refused_service_tier_is_left_out_and_the_user_is_told(canned):
    canned.answers = [Refusal(400, "Invalid service_tier argument"), ending("responses")]
    ask = Asker(canned.url, "responses")
    ask(service_tier="flex")
    assert [body.get("service_tier") for body in canned.requests] == ["flex", None] and "usual price" in ask.retries[0]
