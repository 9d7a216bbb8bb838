"""A thread keeps each vendor's rules through all that can befall it, and each of those rules can fail a request."""

import json
from contextlib import ExitStack, suppress

import pytest
from harness import toml, until
from model_wire import PNG, Asker, recorded, user
from pictures import encoded
from stand_ins import (
    VENDORS,
    Claude,
    Gemini,
    Kimi,
    LenientClaude,
    LlamaCpp,
    Mistral,
    OpenAi,
    OpenRouter,
    StrictTemplate,
    Vllm,
)
from stand_ins.base import FULL, SAY, THINK, BrokenRuleError, calling

from moorage.agent.calls import NEVER_BEGUN
from moorage.testing import fake_server

PLAN = calling("update_plan", plan=[{"step": "look", "status": "pending"}])
INTERLEAVED = [THINK, SAY, PLAN, THINK, SAY, PLAN]


@pytest.fixture
def vendors(world):
    with ExitStack() as stack:
        servers = {each: stack.enter_context(each()) for each in VENDORS}
        entries = [
            f"model_providers.{kind.__name__} = {toml({'base_url': each.url, 'wire_api': each.api})}"
            for kind, each in servers.items()
        ]
        world.configure("\n".join(["model_context_window = 200000", *entries]), one=fake_server())
        yield servers


def chosen(vendor):
    return {"model": vendor.model, "modelProvider": type(vendor).__name__}


def start(app, vendor):
    return app.thread(**chosen(vendor), sandbox="danger-full-access", approvalPolicy="never")


def reload(app, thread, **params):
    app.unload(thread)
    app.call("thread/resume", threadId=thread, **params)


def warnings(app):
    return [each["message"] for each in app.all("warning") if "earlier reasoning" in each["message"]]


def failed_screenshot():
    image = {"type": "image", "mimeType": "image/png", "data": encoded(1, 300)}
    result = {"isError": True, "content": [{"type": "text", "text": "no such button"}, image]}
    return calling("mcp__one__reply", before=json.dumps(result), size=0, after="")


def test_a_thread_is_refused_at_most_once_for_each_thing_that_it_cannot_know(world, vendors):
    learnt = {Vllm: ["roles"], StrictTemplate: ["roles"], LlamaCpp: ["result images"], Mistral: ["roles"]}
    app = world.app()
    for kind, vendor in vendors.items():
        thread, begun = start(app, vendor), world.workspace / kind.__name__
        vendor.plans = [INTERLEAVED, [THINK, failed_screenshot(), PLAN]]
        app.turn(thread)
        assert json.dumps(vendor.requests[-1]).count("iVBOR") == 2, kind  # in the call's arguments, and as an image

        vendor.plans = [[THINK, calling("exec_command", cmd=f"touch {begun}; exec sleep 60"), THINK, SAY, PLAN]]
        turn = app.begin_turn(thread)
        until(begun.exists)
        app.call("turn/interrupt", threadId=thread, turnId=turn)
        app.end_of(turn)
        app.turn(thread)
        assert NEVER_BEGUN in json.dumps(vendor.requests[-1])

        reload(app, thread)
        app.turn(thread)
        app.turn(fork := app.call("thread/fork", threadId=thread)["thread"]["id"])
        assert (kind, vendor.broken, warnings(app)) == (kind, learnt.get(kind, []), [])
        app.unload(fork)


def test_a_compaction_keeps_a_reply_whole(world, vendors):
    app = world.app()
    for kind in (Claude, OpenAi, Gemini, OpenRouter, Kimi):
        thread = start(app, vendor := vendors[kind])
        vendor.plans = [[THINK, calling("exec_command", cmd="seq 3000")], INTERLEAVED, FULL, [THINK, PLAN]]
        app.turn(thread)
        compacted = json.dumps(vendor.requests[4])
        assert "replaced by this summary" in compacted and compacted.count('"name": "update_plan"') == 3
        assert ("seal-" in compacted) == (kind not in (Claude, Kimi))  # this Claude would refuse its earlier thinking
        reload(app, thread)
        app.turn(thread)
        assert (kind, vendor.broken) == (kind, ["prefix"] * (kind is OpenAi))


def test_a_thread_goes_round_all_vendors_and_each_gets_its_own_replies_back(world, vendors):
    app = world.app()
    thread = start(app, vendors[Kimi])
    for kind in (Kimi, Claude, OpenRouter, OpenAi, Mistral, Gemini) * 2:
        reload(app, thread, **chosen(vendor := vendors[kind]))
        vendor.plans = [INTERLEAVED]
        app.turn(thread)
    assert {kind: each.broken for kind, each in vendors.items() if each.broken} == {Mistral: ["ids"]}
    for kind in (Claude, OpenAi):
        assert json.dumps(vendors[kind].requests[-1]).count("seal-") == 5


def test_rejected_reasoning_is_never_sent_again_and_newer_reasoning_is_kept(world, vendors):
    app = world.app()
    for told, kind in enumerate((Claude, LenientClaude, OpenAi), 1):
        thread = start(app, vendor := vendors[kind])
        app.turn(thread)
        assert app.items("reasoning")[-1]["summary"] == ["thought 1"]  # though no effort is set
        reload(app, thread, config={"mcp_servers.one.enabled": False})  # the tools are part of the prefix
        app.turn(thread)
        reload(app, thread, config={"mcp_servers.one.enabled": False})
        app.turn(thread)
        app.turn(app.call("thread/fork", threadId=thread, config={"mcp_servers.one.enabled": False})["thread"]["id"])
        assert [json.dumps(body).count("seal-") for body in vendor.requests[-2:]] == [1, 2]
        assert (vendor.broken, len(warnings(app))) == (["prefix"], told)


def swap(entries, one, other):
    entries[one], entries[other] = entries[other], entries[one]


def rename(body, old, new):
    body.update(json.loads(json.dumps(body).replace(old, new)))


def blocks(body, number):
    return body["messages"][number]["content"]


_IMAGE = {"type": "input_image", "image_url": PNG.url}
FAULTS = [
    (Claude, "roles", lambda body: body["messages"].pop(0)),
    (Claude, "results", lambda body: blocks(body, 2).insert(0, {"type": "text", "text": "First."})),
    (Claude, "ids", lambda body: rename(body, "toolu_3", "functions.look:0")),
    (Claude, "blank text", lambda body: blocks(body, 0).append({"type": "text", "text": " "})),
    (Claude, "error images", lambda body: blocks(body, 2)[0].update(is_error=True, content=[{"type": "image"}])),
    (Claude, "signatures", lambda body: blocks(body, 1)[0].update(thinking="Something else.")),
    (Claude, "order", lambda body: swap(blocks(body, 1), 2, 4)),
    (Claude, "prefix", lambda body: swap(blocks(body, 1), 2, 3)),
    (Claude, "prefix", lambda body: body["tools"].clear()),
    (LenientClaude, "prefix", lambda body: rename(body, "Be brief.", "Be long.")),
    (OpenAi, "results", lambda body: body["input"].pop()),
    (OpenAi, "ids", lambda body: rename(body, "fc_6", "fc_3")),
    (OpenAi, "signatures", lambda body: rename(body, "seal-rs_1", "forged")),
    (OpenAi, "pairs", lambda body: body["input"].pop(1)),
    (OpenAi, "order", lambda body: swap(body["input"], 3, 5)),
    (OpenAi, "order", lambda body: body["input"][3].pop("status")),
    (OpenAi, "prefix", lambda body: rename(body, "msg_2", "msg_invented")),
    (Vllm, "roles", lambda body: body["input"][0].update(role="developer")),
    (StrictTemplate, "roles", lambda body: body["input"].append(body["input"][0])),
    (LlamaCpp, "result images", lambda body: body["input"][-1].update(output=[_IMAGE])),
    *((each, "results", lambda body: body["messages"].pop()) for each in (Gemini, OpenRouter, Kimi, Mistral)),
    (Gemini, "signed calls", lambda body: body["messages"][2]["tool_calls"][0].pop("extra_content")),
    (Gemini, "signatures", lambda body: rename(body, "seal-", "forged-")),
    (OpenRouter, "signed calls", lambda body: body["messages"][2]["reasoning_details"][0].update(id="call_1")),
    (OpenRouter, "signatures", lambda body: rename(body, "seal-", "forged-")),
    (Kimi, "ids", lambda body: rename(body, "functions.look:0", "call_1")),
    (Mistral, "roles", lambda body: body["messages"].append({"role": "user", "content": "Stop."})),
    (Mistral, "ids", lambda body: rename(body, "aB0000001", "call_1")),
]


@pytest.mark.parametrize("kind", VENDORS)
def test_each_rule_fails_a_request_that_breaks_it(kind):
    faults = [(rule, damage) for vendor, rule, damage in FAULTS if vendor is kind]
    assert {rule for rule, _ in faults} == {*kind.rules} or kind is LenientClaude
    with kind() as vendor:
        vendor.plans = [[THINK, SAY, calling("look"), THINK, SAY, calling("look")]]
        ask, prompt = Asker(vendor.url, vendor.api), user("Look twice.")
        ask(prompt, *recorded(ask(prompt, model=vendor.model)), model=vendor.model)
    for rule, damage in faults:
        assert vendor.broken == []
        damage(body := json.loads(json.dumps(vendor.requests[-1])))
        with suppress(BrokenRuleError):
            vendor.judge(body)
        assert {*vendor.broken} == {rule}
        vendor.broken.clear()
