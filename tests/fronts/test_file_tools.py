"""read_file and edit_file, who is offered them, and sloppy calls as a model makes them."""

import json

from acp_editor import Editor, patch
from harness import TRUSTED, outputs, tool_names

from moorage.testing import call, fake_server, say, together

QWEN = "qwen3-coder:30b"
EDITING = {"apply_patch", "read_file", "edit_file", "write_file"}


def edit(path, old, new, **more):
    return call("edit_file", {"path": path, "old_string": old, "new_string": new, **more})


def results(world, app, thread, *calls):
    app.turn(thread, together(*calls))
    return outputs(world.model.requests[-1])[-len(calls) :]


def test_the_family_chooses_the_tools_and_a_restriction_is_not_widened(world):
    (world.workspace / "a").write_text("text\n")
    app = world.app(greet=False)
    app.call("initialize", clientInfo={"name": "test"}, capabilities={"experimentalApi": True})
    own = [{"name": "edit_file", "description": "The client's.", "inputSchema": {"type": "object"}}]
    for params, offered, can_read in [
        ({"model": QWEN}, {"read_file", "edit_file"}, True),
        ({"model": "gpt-5"}, {"apply_patch"}, True),
        ({}, {"apply_patch"}, True),
        ({"config": {"builtin_tools": ["read_file"]}}, {"read_file"}, True),
        ({"model": QWEN, "config": {"builtin_tools": ["apply_patch"]}}, {"apply_patch"}, False),
        ({"model": QWEN, "config": {"features.shell_tool": False}}, {"edit_file"}, False),
        ({"model": QWEN, "dynamicTools": own}, {"apply_patch", "edit_file"}, True),
    ]:
        (output,) = results(world, app, app.thread(**params), call("Read", {"file_path": "a"}))
        assert set(tool_names(world.model.requests[-1])) & EDITING == offered
        assert output == "     1\ttext\n" if can_read else "there is no tool named 'Read'" in output
    thread = app.thread(**TRUSTED, config={"builtin_tools": ["exec_command"]})
    told = results(world, app, thread, edit("b", "", "x"), call("Write", {"path": "b", "content": "x"}))
    assert all("there is no tool" in each for each in told) and not (world.workspace / "b").exists()


def test_a_file_is_read_edited_and_created(world):
    file = world.workspace / "a.txt"
    file.write_bytes("".join(f"é {n}\r\n" for n in range(1, 2501)).encode("utf-16"))
    before = file.read_bytes().decode("utf-16")
    app = world.app()
    told = results(
        world,
        app,
        app.thread(model=QWEN, **TRUSTED),
        call("read_file", {"path": "a.txt", "offset": "7", "limit": 2}),
        call("read_file", {"path": "a.txt"}),
        call("read_file", {"path": "a.txt", "start_line": 2501}),
        call("read_file", {"path": "/proc/self/environ"}),
        edit("a.txt", "7\né 8\n", "seven\n"),
        edit("a.txt", "é 250", "x"),
        edit("a.txt", "", "x"),
        edit("a.txt", "é 2500", "x", dry_run=True),
        call("edit_file", {"path": "a.txt", "old_string": "é 2500"}),
        edit("new/b.txt", "", "one\n"),
        patch("*** Update File: new/b.txt", "+two"),
    )
    assert told[0] == "     7\té 7\n     8\té 8\n[moorage: the file has 2500 lines. To read on, give start_line 9.]"
    *_, last, note = told[1].split("\n")
    assert note.endswith(f"start_line {int(last.split()[0]) + 1}.]")
    expected = ["ends at line 2500", "not an ordinary file", "once, at line 7", "lines 249, 2499", "exists already"]
    for part, output in zip([*expected, "dry_run", "new_string", "A new/b.txt", "M new/b.txt"], told[2:], strict=True):
        assert part in output
    assert file.read_bytes() == before.replace("7\r\né 8\r\n", "seven\r\n").encode("utf-16")
    assert (world.workspace / "new/b.txt").read_text() == "one\ntwo\n"
    changes = app.items("fileChange")
    assert [each["status"] for each in changes] == ["completed", "failed", "failed", "completed", "completed"]
    assert "-é 7\r\n-é 8\r\n+é seven\r\n" in changes[0]["changes"][0]["diff"]
    assert "sed -n 7,8p a.txt" in [each["commandActions"][0]["command"] for each in app.items("commandExecution")]


def test_an_edit_is_approved_as_a_patch_and_a_profile_and_a_review_hold(world):
    file = world.workspace / "a"
    for name in ("a", "secret"):
        (world.workspace / name).write_text("one\n")
    (world.workspace / "link").symlink_to("secret")
    app = world.app()
    thread = app.thread(model=QWEN, sandbox="read-only", approvalPolicy="on-request")
    turn = app.begin_turn(thread, edit("a", "one", "two"))
    asked = app.take("item/fileChange/requestApproval")
    file.write_text("zero\none\n")
    app.send(id=asked["id"], result={"decision": "accept"})
    app.end_of(turn)
    assert "changed after" in outputs(world.model.requests[-1])[0] and file.read_text() == "zero\none\n"

    review = app.call("review/start", threadId=thread, target={"type": "custom", "instructions": "Look."})
    app.end_of(review["turn"]["id"])
    assert set(tool_names(world.model.requests[-1])) & EDITING == {"read_file"}

    profile = {"extends": ":workspace", "filesystem": {str(world.workspace / "secret"): "deny"}}
    thread = app.thread(model=QWEN, config={"default_permissions": "p", "permissions": {"p": profile}})
    told = results(world, app, thread, call("read_file", {"path": "link"}), edit("secret", "on", "x"))
    assert all("does not let you read" in each for each in told)


def test_an_editor_is_shown_a_read_and_an_edit(world):
    (world.workspace / "a").write_text("one\n")
    editor = Editor(world, "-m", QWEN, "-s", "danger-full-access", "-a", "never")
    editor.prompt(editor.new(), call("read_file", {"path": "a"}), edit("a", "one", "two"), say("Done."))
    read, edited = editor.updates("tool_call")
    assert (read["kind"], edited["kind"], edited["content"][0]["newText"].strip()) == ("read", "edit", "two")


def test_sloppy_calls_run_and_ambiguous_ones_are_refused(world):
    schema = {"type": "object", "properties": {"n": {"type": "integer"}, "id": {"type": "string"}}, "required": ["n"]}
    tool = {"name": "count", "inputSchema": schema, "annotations": {"readOnlyHint": True}}
    world.configure(one=fake_server(extra_tools=[tool], log=str(world.log)))
    app = world.app()
    told = results(
        world,
        app,
        app.thread(**TRUSTED),
        call("functions.Bash", json.dumps(json.dumps({"command": ["echo", "a  b"], "tty": "false"}))),
        call("apply_patch", "*** Begin Patch\n*** Add File: a\n+one\n*** End Patch"),
        call("str_replace_editor", "{'command': 'str_replace', 'path': 'a', 'old_str': 'one', 'new_str': 'two',}"),
        call("str_replace_editor", {"command": "view", "path": "a"}),
        call("read", {"path": "a"}),
        call("exec_command", '{"cmd": "touch b'),
        call("one.count", {"arguments": {"n": "5", "id": "7"}}),
    )
    expected = ["a  b", "A a", "M a", "1\ttwo", "exact name: mcp__one__read", "must be one JSON object"]
    assert [part in output for part, output in zip(expected, told, strict=False)] == [True] * 6, told
    (sent,) = world.received("tools/call")
    assert sent["params"]["arguments"] == app.items("mcpToolCall")[0]["arguments"] == {"n": 5, "id": "7"}
    calls = [each for each in world.model.requests[-1]["input"] if each.get("type") == "function_call"]
    assert calls[0]["name"] == "exec_command" and all(isinstance(json.loads(c["arguments"]), dict) for c in calls)
