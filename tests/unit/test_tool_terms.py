"""A provider that objects to a tool costs that tool at most. The objections are worded as providers word them."""

import json

import pytest
from model_wire import APIS, TOOLS, Asker, Canned, Refusal, check_request, ending, ran, user

from moorage.domain.errors import ModelError
from moorage.providers.base import ToolSpec
from moorage.wire.schema.input import input_schema


@pytest.fixture
def canned():
    with Canned() as server:
        yield server


def foreign(name, description="", **properties):
    schema = input_schema({"inputSchema": {"type": "object", "properties": properties}})
    return ToolSpec(name, description, schema.parameters, schema)


def refusal(message, status=400):
    return Refusal(status, {"error": {"message": message}})


def offered(request):
    return {each["name"]: json.dumps(each) for each in (tool.get("function", tool) for tool in request["tools"])}


WORD = {"type": "string", "pattern": "x", "default": "x"}
MIXED = [*TOOLS, foreign("good", a=WORD), foreign("odd", a=WORD)]


@pytest.mark.parametrize(
    ("api", "model", "keywords"),
    [
        ("responses", "m", ["pattern", "default"]),
        ("anthropic", "m", ["pattern", "default"]),
        ("chat", "m", ["default"]),
        ("chat", "google/gemini-3", []),
    ],
)
def test_each_provider_gets_its_own_copy(canned, api, model, keywords):
    canned.answers = [ending(api)]
    Asker(canned.url, api)(tools=MIXED, model=model)
    check_request(api, canned.requests[0])
    assert [each for each in ("pattern", "default") if f'"{each}"' in offered(canned.requests[0])["odd"]] == keywords


@pytest.mark.parametrize(
    ("api", "objection"),
    [
        ("responses", "Invalid schema for function 'odd': 'x' is not a 'regex'."),
        ("anthropic", "tools.2.custom.input_schema: JSON schema is invalid."),
        ("chat", "Unknown name at 'tools[0].function_declarations[2].parameters.properties[0].value'"),
    ],
)
@pytest.mark.parametrize("is_hopeless", [False, True])
def test_a_refused_tool_gets_plainer_and_then_goes_alone(canned, api, objection, is_hopeless):
    refusals = 1 if not is_hopeless else 2 if api == "chat" else 3
    canned.answers = [*[refusal(objection)] * refusals, ending(api)]
    ask = Asker(canned.url, api)
    ask(tools=MIXED)
    first, last = offered(canned.requests[0]), offered(canned.requests[-1])
    assert last["good"].startswith(first["good"][:-1]) and last.get("odd") != first["odd"]
    assert ("odd" not in last) == is_hopeless == any("without odd" in each for each in ask.retries)


def test_a_grammar_that_does_not_compile_makes_every_schema_plainer(canned):
    canned.answers = [refusal("JSON schema conversion failed: Pattern must start with '^'", 500), ending("responses")]
    Asker(canned.url, "responses")(tools=MIXED)
    assert ['"pattern"' in json.dumps(request) for request in canned.requests] == [True, False]


def test_a_long_description_is_cut_only_for_a_provider_that_objects(canned):
    canned.answers = [refusal("Invalid 'tools[0].function.description': string too long."), ending("chat")]
    Asker(canned.url, "chat")(tools=[foreign("wordy", "x" * 3000)])
    assert [len(request["tools"][0]["function"]["description"]) for request in canned.requests] == [3000, 1024]


@pytest.mark.parametrize("api", APIS)
def test_a_refusal_of_something_else_costs_no_tool(canned, api):
    canned.answers = [refusal("The model m does not exist.")]
    with pytest.raises(ModelError, match="does not exist"):
        Asker(canned.url, api)(tools=MIXED)
    assert len(canned.requests) == 1


def test_the_model_sees_its_earlier_calls_with_the_keys_that_it_used(canned):
    canned.answers = [ending("anthropic")]
    Asker(canned.url, "anthropic")(user("Go."), ran(arguments='{"$top":1}'), tools=[foreign("look", **{"$top": {}})])
    assert canned.requests[0]["messages"][1]["content"][0]["input"] == {"top": 1}
