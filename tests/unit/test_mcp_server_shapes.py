"""The arguments of the agent's MCP tools, and what counts as an answer to an elicitation."""

import pytest

from moorage.domain.errors import InvalidInputError
from moorage.domain.events import CommandApproval, Elicitation
from moorage.fronts.codex_mcp import elicitation, tools
from moorage.fronts.codex_mcp.render import items as render_items
from moorage.shell.intent import intents

COMMAND = CommandApproval(id=1, turn_id="t", item_id="i", grants=(), command="sh -c x", cwd="/", unconfined=False)
FORM = Elicitation(2, "t", "one", {"message": "Name?", "requestedSchema": {"properties": {}, "required": ["name"]}})
THREAD = "01a2ab50-dee9-7951-bccd-6baf7c780073"


def amendment(prefix):
    return {"decision": {"approved_execpolicy_amendment": {"proposed_execpolicy_amendment": prefix}}}


@pytest.mark.parametrize(
    ("reply", "action"),
    [
        ({"action": "accept", "content": {}}, "accept"),
        ({"action": "accept", "content": None, "decision": None}, "accept"),
        ({"decision": "approved"}, "accept"),
        ({"action": "accept", "decision": "approved_for_session"}, "accept_for_thread"),
        ({"action": "accept", "_meta": {"persist": "session"}}, "accept_for_thread"),
        (amendment(["git", "push"]), "accept_always"),
        ({"decision": "abort"}, "cancel"),
        ({"action": "decline", "decision": "abort"}, "cancel"),
        ({"action": "cancel"}, "decline"),
        ({"decision": "denied"}, "decline"),
        ({"action": "decline", "decision": "approved"}, "decline"),
        ({"action": "accept", "decision": "denied"}, "decline"),
        ({"action": "accept", "content": {"decision": "denied"}}, "decline"),
        ({"action": "accept", "decision": "yes"}, "decline"),
        ({"action": "accept", "content": {"approved": False}}, "decline"),
        ({"action": "accept", "content": "denied"}, "decline"),
        ({"action": ["accept"]}, "decline"),
        ({"decision": True}, "decline"),
        (amendment([]), "decline"),
        (amendment([1]), "decline"),
        ({}, "decline"),
        ("approved", "decline"),
        (None, "decline"),
    ],
)
def test_only_a_reply_that_says_nothing_but_yes_approves(reply, action):
    assert elicitation.answer(COMMAND, reply).action == action


def test_a_form_with_required_fields_is_not_accepted_empty():
    for reply in ({"decision": "approved"}, {"action": "accept", "content": {}}, {"action": "accept", "content": 1}):
        assert elicitation.answer(FORM, reply).action == "decline"
    filled = elicitation.answer(FORM, {"action": "accept", "content": {"name": "Ada", "decision": "later"}})
    assert (filled.action, filled.content) == ("accept", {"name": "Ada", "decision": "later"})


@pytest.mark.parametrize(
    ("name", "arguments", "complaint"),
    [
        ("codex", None, "`prompt` is missing"),
        ("codex", {"prompt": " \n"}, "`prompt` is missing or empty"),
        ("codex", ["hi"], "must be an object"),
        ("codex", {"prompt": 1}, "`prompt` must be a string"),
        ("codex", {"prompt": "hi", "approval_policy": "never"}, "Did you mean `approval-policy`"),
        ("codex", {"prompt": "hi", "sandbox": "none"}, "Use one of: read-only"),
        ("codex", {"prompt": "hi", "config": "{}"}, "`config` must be an object"),
        ("codex-reply", {"prompt": "hi"}, "`threadId` is missing"),
        ("codex-reply", {"prompt": "hi", "threadId": "abc"}, "must be a UUID"),
        ("zz", {}, "Unknown tool 'zz'"),
    ],
)
def test_bad_arguments_name_their_cause(name, arguments, complaint):
    with pytest.raises(InvalidInputError, match=complaint):
        tools.parse_call(name, arguments)


def test_arguments_as_models_write_them():
    start = tools.parse_call("codex", {"prompt": "hi", "model": "", "cwd": None, "approval-policy": "on-failure"})
    assert (start.change.model, start.change.cwd, start.change.approval) == (None, None, "on-request")
    reply = tools.parse_call("codex-reply", {"prompt": "hi", "threadId": "", "conversationId": f" {THREAD.upper()}\n"})
    assert reply.thread_id == THREAD


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("head -n 5 src/a.py", [("read", "src/a.py", None)]),
        ("sed -n 1,9p a", [("read", "a", None)]),
        ("ls -l src && rg -n TODO src", [("list_files", "src", None), ("search", "src", "TODO")]),
        ("find -name x", [("list_files", None, None)]),
        ("cat a; rm a", [("unknown", None, None)]),
        ("sed -i s/a/b/ a", [("unknown", None, None)]),
        ("find . -delete", [("unknown", None, None)]),
    ],
)
def test_only_commands_that_merely_look_are_classified(line, expected):
    assert [(each.kind, each.path, each.query) for each in intents(line)] == expected


def test_a_read_has_the_fields_of_codex():
    assert render_items.parsed("/bin/sh -c 'cat a/b'") == [
        {"type": "read", "cmd": "cat a/b", "name": "b", "path": "a/b"}
    ]
