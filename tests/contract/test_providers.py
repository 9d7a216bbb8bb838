"""What the turn loop can rely on, whichever API a provider speaks."""

import json
import re
import ssl
import subprocess
import time
import urllib.request

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from model_wire import APIS, KEY, PNG, Asker, Canned, Refusal, check_request, ending, ran, recorded, user
from msgspec.structs import replace

from moorage.domain.errors import ContextOverflowError, ModelError
from moorage.domain.events import Usage
from moorage.domain.items import OUTCOME_UNKNOWN, AgentMessage, Image, Reasoning
from moorage.providers.base import Note, Piece
from moorage.testing import call, say, script, together

pytestmark = pytest.mark.parametrize("api", APIS)
SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"], "additionalProperties": False}


@pytest.fixture
def ask(model, api):
    yield Asker(model.url, api)
    for body in model.requests:
        check_request(api, body)


@pytest.fixture
def canned():
    with Canned() as server:
        yield server


def sent(server):
    return json.dumps(server.requests[-1])


def test_reasoning_and_text_stream_and_then_come_whole(ask):
    reply = ask(user(script(say("Hé", "llo", think="Hm, so."))))
    pieces = [(piece.kind, piece.index, piece.text) for piece in ask.heard if piece.text]
    assert pieces == [("reasoning", 0, "Hm,"), ("reasoning", 0, " so."), ("message", 0, "Hé"), ("message", 0, "llo")]
    thought, message = reply.said
    assert (thought.summary, message.text) == (("Hm, so.",), "Héllo")
    assert (reply.calls, reply.usage, reply.cut_off) == ([], Usage(1, 0, 1, 0), None)


def test_calls_of_one_reply_come_together_and_go_back_together(ask, model):
    prompt = user(script(together(say("Two."), call("look", {"at": "a"}), call("look", '{"at":')), say("1"), say("2")))
    reply = ask(prompt)
    assert [(each.name, each.arguments) for each in reply.calls] == [("look", '{"at": "a"}'), ("look", '{"at":')]
    assert ask(prompt, *recorded(reply)).said[0].text == "1"
    assert all(sent(model).count(f'"{each.id}"') == 2 for each in reply.calls) and '"Two."' in sent(model)
    apart = [replace(item, joins_previous=False, part=None) for item in recorded(reply)[1:]]
    assert ask(prompt, *apart).said[0].text == "2"


def test_reasoning_goes_back_only_to_the_model_that_wrote_it(ask, model, api):
    prompt = user(script(call("look", think="Pondering.")))
    history = [user("Hello."), *recorded(ask(prompt))]
    ask(*history)
    assert "Pondering." in sent(model) and ("sealed-" in sent(model) or api == "chat")
    ask(*history, model="other")
    assert "Pondering." not in sent(model)
    for other in set(APIS) - {api}:
        ask(user("Hello."), *recorded(Asker(model.url, other)(prompt)))
        del model.requests[-2]
        assert "Pondering." not in sent(model)


@pytest.mark.parametrize(("rule", "expected"), [("always", ["Old.", "New."]), ("turn", ["New."]), ("never", [])])
def test_a_switch_says_how_much_reasoning_goes_back(model, api, rule, expected):
    ask, history = Asker(model.url, api, send_reasoning=rule), []
    for thought in ("Old.", "New."):
        history += [user("Go on."), *recorded(ask(user(script(call("look", think=thought)))))]
    ask(*history)
    assert re.findall(r"Old\.|New\.", sent(model)) == expected


def test_reasoning_that_is_refused_as_stale_is_left_out(ask, canned, api):
    history = [user("Hello."), *recorded(ask(user(script(call("look", think="Pondering.")))))]
    canned.answers = [Refusal(400, "Invalid `signature` in `thinking` block"), ending(api)]
    Asker(canned.url, api)(*history)
    assert ["Pondering." in json.dumps(body) for body in canned.requests] == [True, False]


def test_any_history_makes_a_request_that_the_api_takes(ask, model, api):
    thought = ask(user(script(say("a", think="Hm.")))).said[0]
    texts, ids = st.sampled_from(["", " \n", "words"]), st.sampled_from(["a", "b", "", "functions.x:0", "c" * 41])
    entries = st.one_of(
        st.builds(Note, st.just("user"), texts),
        st.lists(texts | st.just(PNG), max_size=2).map(lambda parts: user(*parts)),
        st.builds(AgentMessage, st.just("m"), texts),
        st.sampled_from([thought, Reasoning("r", ("cut",)), Reasoning("s", (), "sealed", "elsewhere/m")]),
        st.builds(
            ran,
            ids,
            arguments=st.sampled_from(["{}", "", "[1]", '{"a":', '{"a": 1}']),
            output=texts,
            status=st.sampled_from(["completed", "failed"]),
            images=st.sampled_from([(), (PNG,)]),
            joins_previous=st.booleans(),
        ),
    )
    options = {"effort": st.sampled_from([None, "none", "high"]), "model": st.sampled_from(["m", "claude-haiku-4-5"])}

    @settings(max_examples=150)
    @given(st.lists(entries, max_size=7), st.fixed_dictionaries(options, optional={"tools": st.just([])}))
    def check(history, fields):
        ask(Note("developer", "Rules."), *history, **fields)
        check_request(api, model.requests.pop())

    check()


def test_the_model_is_told_everything_in_order(ask, model):
    cut = ran(status="failed", output=OUTCOME_UNKNOWN)
    ask(Note("developer", "<1>"), Note("user", "<2>"), user("<3>"), AgentMessage("m", "<4>"), cut, Note("user", "<5>"))
    assert re.findall(r"<([2-5])>", sent(model)) == list("2345")
    assert all(text in sent(model) for text in ("<1>", "Be brief.", "Looks.", OUTCOME_UNKNOWN))


def test_images_reach_the_model_from_the_user_and_from_a_tool(ask, model):
    prompt = user(script(call("look"), say("A cat.")), PNG, Image("https://pictures.invalid/cat.png"))
    assert ask(prompt, ran(images=(PNG,))).said[0].text == "A cat."
    assert sent(model).count(PNG.url.partition(",")[2]) == 2 and "pictures.invalid" in sent(model)


def test_an_image_that_no_api_takes_becomes_a_note_and_a_wrong_label_is_corrected(ask, model):
    huge, mislabelled = Image(PNG.url + "A" * (5 << 20)), Image(PNG.url.replace("png", "jpeg"))
    ask(user(Image("file:///a.png"), mislabelled), ran(images=(Image("data:image/svg+xml;base64,PHN2Zy8+"), huge)))
    assert sent(model).count("an image is left out") == 3 and re.findall(r"image/\w+", sent(model)) == ["image/png"]


def test_refused_images_are_given_up_oldest_first_and_the_user_is_told(canned, api):
    canned.answers = [
        Refusal(400, "Could not process image"),
        Refusal(500, "image input is not supported"),
        ending(api),
    ]
    ask = Asker(canned.url, api)
    ask(user(PNG), ran(images=(PNG,)))
    assert [json.dumps(body).count("iVBOR") for body in canned.requests] == [2, 1, 0]
    assert "without images" in ask.retries[-1]


def test_schema_effort_limit_and_caching_are_asked_for_in_the_apis_words(model, api):
    Asker(model.url, api, max_output_tokens=5000)(output_schema=SCHEMA, effort="high")
    (body,) = model.requests
    check_request(api, body)
    if api == "responses":
        found = body["text"]["format"]["schema"], body["reasoning"]["effort"], body["max_output_tokens"]
    elif api == "chat":
        found = body["response_format"]["json_schema"]["schema"], body["reasoning_effort"], body["max_tokens"]
    else:
        found = body["output_config"]["format"]["schema"], body["output_config"]["effort"], body["max_tokens"]
    assert found == (SCHEMA, "high", 5000)
    assert "cache_control" in sent(model) if api == "anthropic" else body["prompt_cache_key"] == "t"


def test_a_refused_schema_is_left_out(canned, api):
    canned.answers = [Refusal(400, "This response_format type is unavailable"), ending(api)]
    ask = Asker(canned.url, api)
    ask(output_schema=SCHEMA)
    assert "json_schema" not in sent(canned)
    assert "nothing enforces" in ask.retries[0]


def test_a_refused_cache_hint_is_left_out(canned, api):
    hint = "cache_control" if api == "anthropic" else "prompt_cache_key"
    canned.answers = [Refusal(422, {"detail": [{"loc": ["body", hint], "msg": "Extra inputs"}]})]
    with pytest.raises(ModelError, match="Extra inputs"):
        Asker(canned.url, api)()
    assert [hint in json.dumps(body) for body in canned.requests] == [True, False]


def test_input_tokens_include_the_cached_ones_and_a_cut_reply_says_so(canned, api):
    cache = {"cached_tokens": 60, "cache_write_tokens": 30}
    usage = {
        "responses": {"input_tokens": 100, "input_tokens_details": cache, "output_tokens": 9}
        | {"output_tokens_details": {"reasoning_tokens": 4}},
        "chat": {"prompt_tokens": 100, "prompt_tokens_details": cache, "completion_tokens": 9}
        | {"completion_tokens_details": {"reasoning_tokens": 4}},
        "anthropic": {"input_tokens": 10, "cache_read_input_tokens": 60, "cache_creation_input_tokens": 30}
        | {"output_tokens": 9, "output_tokens_details": {"thinking_tokens": 4}},
    }
    canned.answers = [ending(api, usage[api], is_cut_off=True)]
    reply = Asker(canned.url, api)()
    assert reply.usage == Usage(100, 60, 9, 4, 30) and reply.cut_off in ("max_output_tokens", "length", "max_tokens")


def test_key_headers_and_query_are_sent(model, api):
    headers = {"http_headers": {"X-Team": "red"}, "env_http_headers": {"X-Org": "ORG", "X-None": "UNSET"}}
    Asker(model.url, api, env={"ORG": "acme"}, query_params={"v": "1 2"}, **headers)()
    (seen,) = model.headers
    assert (seen["x-team"], seen["x-org"], seen.get("x-none")) == ("red", "acme", None)
    expected = (None, KEY, "2023-06-01") if api == "anthropic" else (f"Bearer {KEY}", None, None)
    assert tuple(map(seen.get, ("authorization", "x-api-key", "anthropic-version"))) == expected
    assert model.paths[0].endswith("?v=1+2")


def test_a_proxy_is_used(model, api):
    Asker("http://model.invalid/v1", api, env={"HTTP_PROXY": model.url.removesuffix("/v1")})()
    assert model.paths[0].startswith("http://model.invalid/v1/")


def test_a_private_authority_is_trusted_only_when_it_is_named(tmp_path, api):
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out ca -subj /CN=test"
    subprocess.run([*command.split(), "-addext", "subjectAltName=IP:127.0.0.1"], cwd=tmp_path, check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "ca", tmp_path / "key")
    with Canned(tls) as server:
        server.answers = [ending(api)]
        with pytest.raises(ModelError, match="SSL_CERT_FILE"):
            Asker(server.url, api)()
        Asker(server.url, api, env={"SSL_CERT_FILE": str(tmp_path / "ca")})()
        assert len(server.requests) == 1


@pytest.mark.parametrize("failure", [429, 500, 529, "cut", "overloaded"])
def test_a_passing_failure_is_reported_and_the_reply_begins_again(ask, failure):
    reply = ask(user(script(together(say("one ", "two", fail=[failure]), call("look")))))
    assert ([item.text for item in reply.said], len(reply.calls)) == (["one two"], 1)
    (retry,) = ask.retries
    assert {"cut": "closed the stream", "overloaded": "Overloaded"}.get(failure, f"scripted failure {failure}") in retry
    assert ask.heard[-2:] == [Piece("message", 0, "one "), Piece("message", 0, "two")]


def test_a_call_in_a_broken_stream_is_not_given_out(model, api):
    with pytest.raises(ModelError, match="closed the stream"):
        Asker(model.url, api, stream_max_retries=1)(user(script(call("look", fail=["cut"] * 2))))
    assert len(model.requests) == 2


def test_an_idle_stream_is_retried(model, api):
    ask = Asker(model.url, api, stream_idle_timeout_ms=300, stream_max_retries=1)
    with pytest.raises(ModelError, match=r"sent nothing for 0\.3 s"):
        ask(user(script(say("a", hold="forever"))))
    assert sum("sent nothing" in retry for retry in ask.retries) == 1


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"Retry-After": "0.5"}, 0.5),
        ({"retry-after-ms": "400", "Retry-After": "900"}, 0.4),
        ({"Retry-After": "Mon, 01 Jan 2001 00:00:01 GMT", "Date": "Mon, 01 Jan 2001 00:00:00 GMT"}, 1),
        ({"Retry-After": "nan"}, 0.15),
    ],
)
def test_the_pause_that_is_asked_for_is_kept(canned, api, headers, seconds):
    canned.answers = [Refusal(429, "slow down", headers), ending(api)]
    ask, began = Asker(canned.url, api), time.monotonic()
    ask()
    announced = float(re.search(r"in ([\d.]+) s", ask.retries[0])[1])
    assert time.monotonic() - began >= seconds and seconds - 0.06 <= announced <= seconds + 0.16


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (Refusal(401, {"error": {"message": "Wrong key"}}), "401: Wrong key"),
        (Refusal(400, {"error": {"message": "Upstream", "metadata": {"raw": "no such model"}}}), "no such model"),
        (Refusal(429, {"error": {"message": "Pay up", "code": "insufficient_quota"}}), "Pay up"),
        (Refusal(503, "gone", {"x-should-retry": "false"}), "gone"),
        (Refusal(429, "later", {"Retry-After": "3600"}), "later.*3600 s"),
        (Refusal(307, "", {"Location": "/elsewhere"}), "Redirects are not followed"),
        (Refusal(200, "<html>Sign in", {"Content-Type": "text/html"}), "no event stream.*Sign in"),
        ([{"type": "error", "error": {"type": "invalid_request_error", "message": "Bad"}}], "Bad"),
        ([{"error": {"code": 402, "message": "Pay up"}}], "Pay up"),
    ],
)
def test_an_error_that_waiting_will_not_cure_comes_at_once(canned, api, answer, words):
    canned.answers = [answer]
    with pytest.raises(ModelError, match=words) as raised:
        Asker(canned.url, api)()
    assert len(canned.requests) == 1 and not isinstance(raised.value, ContextOverflowError)


def test_no_secret_is_repeated_in_an_error(canned, api):
    said = f"{KEY} header-secret query-secret"
    canned.answers = [Refusal(500, said), [{"error": said}], Refusal(401, {"error": {"message": said}})]
    secrets = {"env_http_headers": {"X-Org": "ORG"}, "query_params": {"api-key": "query-secret"}}
    ask = Asker(canned.url, api, env={"ORG": "header-secret"}, **secrets)
    with pytest.raises(ModelError) as raised:
        ask()
    assert ["*** *** ***" in message for message in (*ask.retries, str(raised.value))] == [True] * 3


def test_a_request_past_the_context_is_an_overflow_and_is_not_retried(ask, model):
    model.context_bytes = 2000
    assert 500 > ask(user("x" * 1000)).usage.input > 250
    with pytest.raises(ContextOverflowError):
        ask(user("x" * 2000))
    assert len(model.requests) == 2


@pytest.mark.parametrize(
    "answer", [Refusal(413, "<html>"), [{"type": "error", "error": {"message": "Context size has been exceeded."}}]]
)
def test_an_overflow_may_come_as_a_bare_status_or_inside_the_stream(canned, api, answer):
    canned.answers = [answer]
    with pytest.raises(ContextOverflowError):
        Asker(canned.url, api)()
    assert len(canned.requests) == 1


def test_the_scripted_models_events_are_of_the_vendors_types(ask, model, api):
    from anthropic.types import RawMessageStreamEvent
    from openai.types.chat import ChatCompletionChunk
    from openai.types.responses import ResponseStreamEvent
    from pydantic import TypeAdapter

    kind = {"responses": ResponseStreamEvent, "chat": ChatCompletionChunk, "anthropic": RawMessageStreamEvent}[api]
    ask(user(script(together(say("a", "b", think="Hm."), call("look"), call("look", {"at": "x"})))))
    again = urllib.request.Request(model.url.removesuffix("/v1") + model.paths[0], sent(model).encode())
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(again) as stream:
        events = [line[6:] for line in stream if line.startswith(b"data: {")]
    check = TypeAdapter(kind).validate_json
    assert len([check(event, strict=True) for event in events]) > 10


def test_a_later_message_with_no_script_gets_a_plain_answer(ask):
    reply = ask(user(script(call("look"), call("look"))), ran(), Note("user", "Sum it up."), tools=[])
    assert not reply.calls and "no script" in reply.said[0].text
