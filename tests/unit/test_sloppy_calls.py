"""Reading calls that are not quite as their tools describe them."""

import json

import pytest

from moorage.domain.errors import InvalidInputError
from moorage.tools.sloppy.arguments import for_schema, value_in
from moorage.tools.sloppy.builtin import for_builtin
from moorage.tools.sloppy.names import meant

BUILTIN = {"exec_command", "read_file", "edit_file", "write_file"}
SPELLINGS = {name: [] for name in BUILTIN} | {"mcp__a__read": ["read", "aread"], "mcp__a__now": ["now", "anow"]}


@pytest.mark.parametrize(
    ("given", "found"),
    [
        ("functions.exec_command:0", ["exec_command"]),
        ("exec_command<|channel|>commentary", ["exec_command"]),
        (" Bash", ["exec_command"]),
        ("ReadFile", ["read_file"]),
        ("Write", ["write_file"]),
        ("str_replace_editor", ["edit_file"]),
        ("a.now", ["mcp__a__now"]),
        ("MCP_a_now", ["mcp__a__now"]),
        ("Read", ["mcp__a__read", "read_file"]),
        ("mcp__gone__read_file", []),
        ("remote.exec_command", []),
        ("patch", []),
        ("", []),
    ],
)
def test_names(given, found):
    assert sorted(meant(given, {}, SPELLINGS, BUILTIN)) == found


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ('```json\n{"a": [1, ], }\n```', {"a": [1]}),
        (
            """{'a': 'it\\'s "True", }', 'b': True, "c": "'None',]"}""",
            {"a": 'it\'s "True", }', "b": True, "c": "'None',]"},
        ),
        ('{"a": "one\n\ttwo"}', {"a": "one\n\ttwo"}),
    ],
)
def test_loose_json(text, value):
    assert value_in(text) == value


@pytest.mark.parametrize("text", ['{"cmd": "rm -r a', '{"cmd": "a"', "{'cmd': 'a", '{"a": 1}{"a": 2}', "[" * 9999])
def test_what_is_cut_short_or_doubled_is_not_read(text):
    with pytest.raises(ValueError, match=r"line 1|deeply"):
        value_in(text)


@pytest.mark.parametrize(
    ("tool", "given", "read"),
    [
        ("exec_command", {"command": '["ls", "a b"]', "cwd": "x"}, {"cmd": ["ls", "a b"], "workdir": "x"}),
        ("exec_command", {"cmd": '[ "a" ]'}, {"cmd": '[ "a" ]'}),
        ("exec_command", {"cmd": ["ls -l"], "timeout": "30"}, {"cmd": "ls -l", "timeout_ms": 30_000}),
        ("exec_command", {"cmd": "ls", "args": ["a b"], "timeout": 9000}, {"cmd": "ls 'a b'", "timeout_ms": 9000}),
        ("exec_command", {"name": "exec_command", "arguments": '{"Cmd": "ls"}'}, {"cmd": "ls"}),
        ("apply_patch", {"patchText": "p"}, {"input": "p"}),
        ("read_file", {"command": "view", "view_range": "[2, -1]"}, {"start_line": 2, "end_line": -1}),
        ("edit_file", {"edits": [{"oldText": "a", "newText": ""}]}, {"old_string": "a", "new_string": ""}),
        (
            "update_plan",
            {"todos": [{"content": "a", "status": "Done"}]},
            {"plan": [{"step": "a", "status": "completed"}]},
        ),
    ],
)
def test_arguments_of_built_in_tools(tool, given, read):
    assert read.items() <= for_builtin(given, tool, {}).items()


@pytest.mark.parametrize(
    ("tool", "given", "fix"),
    [
        ("exec_command", {"cmd": "a", "command": "b"}, "both mean `cmd`"),
        ("exec_command", {"cmd": ["a", "&&", "b"]}, "as one string"),
        ("exec_command", {"cmd": "a", "timeout": 1800}, "give `timeout_ms`"),
        ("edit_file", {"new_string": "", "content": "a"}, "both mean `new_string`"),
        ("edit_file", {"edits": [{}, {}]}, "one call for each"),
    ],
)
def test_ambiguous_arguments_are_refused_with_the_fix(tool, given, fix):
    with pytest.raises(InvalidInputError, match=fix):
        for_builtin(given, tool, {})


def test_a_servers_arguments_change_only_where_its_schema_leaves_no_doubt():
    kinds = {"n": "integer", "flag": "boolean", "text": "string", "either": ["string", "number"], "input": "object"}
    properties = {key: {"type": kind} for key, kind in kinds.items()}
    properties |= {"any": {}, "ids": {"type": "array", "items": {"anyOf": [{"type": "number"}, {"type": "null"}]}}}
    schema = {"properties": properties, "required": ["n"]}
    repaired = for_schema({"arguments": {"n": "5", "flag": "False", "ids": '["1.5"]'}}, "t", schema)
    assert json.dumps(repaired) == '{"n": 5, "flag": false, "ids": [1.5]}'
    for kept in (
        {"n": "007", "flag": "1", "text": "5", "either": "5", "any": "true", "file_path": "[1]"},
        {"n": "1.5", "text": '{"n": 1}', "ids": ["0.10000000000000000001"]},
        {"input": {"n": 1}},
        {"params": {"other": 1}},
    ):
        assert for_schema(kept, "t", schema) == kept
    assert for_schema({"params": {}}, "t", {"properties": {}}) == {"params": {}}
