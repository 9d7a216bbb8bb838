"""What the conformance suite's server scenarios call, on stdio, in the one MCP version that the argument names."""

import json
import queue
import sys
import threading
import time
from itertools import count

VERSION = sys.argv[1]
IS_STATELESS = VERSION == "2026-07-28"
META = "io.modelcontextprotocol/"
INFO = {"name": "fixture", "version": "1"}
CHANGING = {"listChanged": True}
OFFER = {"tools": CHANGING, "prompts": CHANGING, "resources": {"subscribe": True}, "logging": {}, "completions": {}}
IMAGE = {"type": "image", "data": "iVBORw0KGgo=", "mimeType": "image/png"}
ROOTS = {"method": "roots/list", "params": {}}

writing, ids, answers, streams, greeted = threading.Lock(), count(), {}, {}, {}


class RefusalError(Exception):
    pass


def send(**message):
    send_together([message])


def send_together(messages):
    with writing:
        print("".join(json.dumps({"jsonrpc": "2.0", **each}) + "\n" for each in messages), end="", flush=True)


def text(words):
    return {"type": "text", "text": words}


def says(words):
    return {"content": [text(words)]}


def embedded(uri):
    return {"type": "resource", "resource": {"uri": uri, "mimeType": "text/plain", "text": "Embedded."}}


def form(message="Tell me", **fields):
    fields = {name: {"type": kind} if isinstance(kind, str) else kind for name, kind in fields.items()}
    schema = {"type": "object", "properties": fields}
    return {"method": "elicitation/create", "params": {"message": message, "requestedSchema": schema}}


def sampling(prompt):
    params = {"messages": [{"role": "user", "content": text(prompt)}], "maxTokens": 100}
    return {"method": "sampling/createMessage", "params": params}


def ask(params, request):
    return rounds({"question": request})(params)


def put(questions):
    """The older era's way: a request for each, all at once."""
    numbers = {key: next(ids) for key in questions}
    answers.update({number: queue.Queue() for number in numbers.values()})
    send_together({"id": numbers[key], **request} for key, request in questions.items())
    return {key: answers[number].get() for key, number in numbers.items()}


def rounds(*steps, state=False, result=None):
    """Asks each step's questions until they are answered."""

    def serve_older(_):
        responses = [put(step) for step in steps]
        return result or says(f"state-ok: {json.dumps(responses)}")

    def serve(params):
        states = [f"step-{number}" for number in range(len(steps))]
        if (given := params.get("requestState", states[0])) not in states:
            raise RefusalError(-32602, "The state was changed")
        at, responses = states.index(given), params.get("inputResponses")
        at += isinstance(responses, dict) and all(isinstance(responses.get(key), dict) for key in steps[at])
        if at == len(steps):
            return result or says(f"state-ok: {json.dumps(responses)}")
        kept = {"requestState": states[at]} if state else {}
        return {"resultType": "input_required", "inputRequests": steps[at], **kept}

    return serve if IS_STATELESS else serve_older


def capabilities(params):
    return params["_meta"][META + "clientCapabilities"] if IS_STATELESS else greeted["capabilities"]


def within_capabilities(params):
    able = capabilities(params)
    questions = {"sampling": sampling("Hello"), "elicitation": form(name="string")}
    return rounds({key: each for key, each in questions.items() if key in able})(params)


def needs_sampling(params):
    if "sampling" not in capabilities(params):
        raise RefusalError(-32021, "It needs sampling", {"requiredCapabilities": {"sampling": {}}})
    return says("Done")


def logs(params):
    for step in ("started", "processing", "completed"):
        if not IS_STATELESS or META + "logLevel" in params["_meta"]:
            send(method="notifications/message", params={"level": "info", "data": step})
    return says("Done")


def progresses(params):
    for done in (0, 50, 100):
        if (token := params.get("_meta", {}).get("progressToken")) is not None:
            send(method="notifications/progress", params={"progressToken": token, "progress": done, "total": 100})
        time.sleep(0.05)  # the suite's client drops progress that it reads together with the result
    return says("Done")


def changes(kind):
    def serve(_):
        (TOOLS if kind == "tools" else PROMPTS)[f"added_{next(ids)}"] = serve
        if not IS_STATELESS:
            send(method=f"notifications/{kind}/list_changed")
        for stream, wanted in list(streams.items()):
            if wanted.get(f"{kind}ListChanged"):
                send(method=f"notifications/{kind}/list_changed", params={"_meta": {META + "subscriptionId": stream}})
        return says("Changed")

    return serve


def prompt(*contents):
    return {"messages": [{"role": "user", "content": each} for each in contents]}


TITLED = [{"const": "value1", "title": "First"}, {"const": "value2", "title": "Second"}]
PLAIN = {"type": "string", "enum": ["option1", "option2", "option3"]}
DEFAULTS = form(
    name={"type": "string", "default": "John Doe"},
    age={"type": "integer", "default": 30},
    score={"type": "number", "default": 95.5},
    status={"type": "string", "enum": ["active", "inactive", "pending"], "default": "active"},
    verified={"type": "boolean", "default": True},
)
ENUMS = form(
    untitledSingle=PLAIN,
    titledSingle={"type": "string", "oneOf": TITLED},
    legacyEnum={"type": "string", "enum": ["opt1", "opt2"], "enumNames": ["One", "Two"]},
    untitledMulti={"type": "array", "items": PLAIN},
    titledMulti={"type": "array", "items": {"anyOf": TITLED}},
)
NAME, CONFIRM = {"user_name": form(name="string")}, {"confirm": form(ok="boolean")}
ASKING = {
    "elicitation": rounds(NAME),
    "sampling": rounds({"capital_question": sampling("What is the capital of France?")}),
    "list_roots": rounds({"client_roots": ROOTS}),
    "request_state": rounds(CONFIRM, state=True),
    "tampered_state": rounds(CONFIRM, state=True),
    "multiple_inputs": rounds(NAME | {"greeting": sampling("Greet"), "client_roots": ROOTS}, state=True),
    "multi_round": rounds({"step1": form(name="string")}, {"step2": form(color="string")}, state=True),
    "capabilities": within_capabilities,
}
TOOLS = {
    "test_simple_text": lambda _: says("Some text."),
    "test_image_content": lambda _: {"content": [IMAGE]},
    "test_audio_content": lambda _: {"content": [{"type": "audio", "data": "UklGRg==", "mimeType": "audio/wav"}]},
    "test_embedded_resource": lambda _: {"content": [embedded("test://embedded-resource")]},
    "test_multiple_content_types": lambda _: {"content": [text("Three kinds"), IMAGE, embedded("test://mixed")]},
    "test_error_handling": lambda _: says("It failed on purpose.") | {"isError": True},
    "test_tool_with_logging": logs,
    "test_logging_tool": logs,
    "test_tool_with_progress": progresses,
    "test_sampling": lambda params: ask(params, sampling(params["arguments"]["prompt"])),
    "test_elicitation": lambda params: ask(
        params, form(params["arguments"]["message"], username="string", email="string")
    ),
    "test_elicitation_sep1034_defaults": lambda params: ask(params, DEFAULTS),
    "test_elicitation_sep1330_enums": lambda params: ask(params, ENUMS),
    "test_missing_capability": needs_sampling,
    "test_streaming_elicitation": rounds(NAME),
    "test_trigger_tool_change": changes("tools"),
    "test_trigger_prompt_change": changes("prompts"),
    "test_custom_headers": lambda _: says("Done"),
    **{f"test_input_required_result_{name}": serve for name, serve in ASKING.items()},
}
SCHEMAS = {"test_custom_headers": {"properties": {"region": {"type": "string", "x-mcp-header": "Region"}}}}
PROMPTS = {
    "test_simple_prompt": lambda _: prompt(text("A prompt.")),
    "test_prompt_with_arguments": lambda params: prompt(text(json.dumps(params["arguments"]))),
    "test_prompt_with_embedded_resource": lambda params: prompt(embedded(params["arguments"]["resourceUri"])),
    "test_prompt_with_image": lambda _: prompt(IMAGE, text("Look.")),
    "test_input_required_result_prompt": rounds({"user_context": form(context="string")}, result=prompt(text("Go."))),
}
RESOURCES = {
    "test://static-text": {"mimeType": "text/plain", "text": "Some text."},
    "test://static-binary": {"mimeType": "image/png", "blob": IMAGE["data"]},
    "test://watched-resource": {"mimeType": "text/plain", "text": "Watched."},
}


def read(params):
    uri = params["uri"]
    if uri not in RESOURCES and not uri.startswith("test://template/"):
        raise RefusalError(-32602 if IS_STATELESS else -32002, "Resource not found", {"uri": uri})
    return {"contents": [{"uri": uri, **RESOURCES.get(uri, {"mimeType": "text/plain", "text": uri})}]}


def named(table):
    def serve(params):
        if params["name"] not in table:
            raise RefusalError(-32602, "Unknown name")
        return table[params["name"]](params)

    return serve


def initialize(params):
    greeted.update(params)
    return {"protocolVersion": VERSION, "serverInfo": INFO, "capabilities": OFFER}


def entry(name, **more):
    return {"name": name, "description": "For the suite.", **more}


CACHEABLE = {
    "tools/list": lambda _: {
        "tools": [entry(name, inputSchema={"type": "object", **SCHEMAS.get(name, {})}) for name in TOOLS]
    },
    "prompts/list": lambda _: {"prompts": [entry(name) for name in PROMPTS]},
    "resources/list": lambda _: {"resources": [entry(uri, uri=uri) for uri in RESOURCES]},
    "resources/templates/list": lambda _: {
        "resourceTemplates": [entry("data", uriTemplate="test://template/{id}/data")]
    },
    "resources/read": read,
}
METHODS = {
    "tools/call": named(TOOLS),
    "prompts/get": named(PROMPTS),
    "completion/complete": lambda _: {"completion": {"values": ["paris"]}},
}
if IS_STATELESS:
    CACHEABLE["server/discover"] = lambda _: {"supportedVersions": [VERSION], "capabilities": OFFER}
else:
    METHODS["initialize"] = initialize
    METHODS |= dict.fromkeys(("ping", "logging/setLevel", "resources/subscribe", "resources/unsubscribe"), lambda _: {})


def serve(number, method, params):
    try:
        if not (handle := (METHODS | CACHEABLE).get(method)):
            raise RefusalError(-32601, "Method not found")
        result = handle(params)
    except RefusalError as error:
        send(id=number, error=dict(zip(("code", "message", "data"), error.args, strict=False)))
        return
    except KeyError as error:
        send(id=number, error={"code": -32602, "message": f"{error} is missing"})
        return
    if IS_STATELESS:
        freshness = {"ttlMs": 0, "cacheScope": "private"} if method in CACHEABLE else {}
        result = {"resultType": "complete", "_meta": {META + "serverInfo": INFO}, **freshness, **result}
    send(id=number, result=result)


for message in map(json.loads, sys.stdin):
    method, params = message.get("method"), message.get("params", {})
    if method is None:
        answers[message["id"]].put(message.get("result"))
    elif method == "notifications/cancelled":
        streams.pop(params["requestId"], None)
    elif method == "subscriptions/listen":
        streams[message["id"]] = params["notifications"]
        granted = {"notifications": params["notifications"], "_meta": {META + "subscriptionId": message["id"]}}
        send(method="notifications/subscriptions/acknowledged", params=granted)
    elif "id" in message:
        threading.Thread(target=serve, args=(message["id"], method, params), daemon=True).start()
