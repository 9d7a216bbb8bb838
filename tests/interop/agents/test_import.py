"""Importing what the real Codex and Claude Code have saved of their talks with a model on loopback."""

import json
import os
import subprocess

import pytest
from harness import App, outputs
from interop.agents.programs import INTEROP, PATH, ClaudeCode
from interop.conftest import OFFLINE_CODEX
from PIL import Image
from saved_conversations import busy_transcript, uuid
from stand_ins import VENDORS, LlamaCpp, Mistral, StrictTemplate, Vllm

from moorage.testing import call, say, script, together

PATCH = "apply_patch <<'END'\n*** Begin Patch\n*** Add File: new.txt\n+text\n*** End Patch\nEND"
LEARNT = {Vllm: ["roles"], StrictTemplate: ["roles"], LlamaCpp: ["result images"], Mistral: ["roles", "ids"]}
"""What these refuse once in any thread that comes from another vendor, until moorage has learnt their ways."""


def imported(world, home, env):
    """Imports twice, which must leave the agent's home as it is. Returns a client of the daemon."""

    def files():
        return {path: path.lstat().st_mtime_ns for path in (home, *home.rglob("*"))}

    before = files()
    for status in ("imported", "unchanged"):
        done = world.run("threads", "import", "--json", env=env)
        assert (done.stderr, {each["status"] for each in json.loads(done.stdout)}) == ("", {status})
    assert files() == before
    return world.app()


def items_of(app, thread):
    turns = app.call("thread/read", threadId=thread, includeTurns=True)["thread"]["turns"]
    return [item for turn in turns for item in turn["items"]]


def continue_with_every_vendor(app, thread):
    for kind in VENDORS:
        with kind() as vendor:
            config = {"model_providers.vendor": {"base_url": vendor.url, "wire_api": vendor.api}}
            fork = app.call("thread/fork", threadId=thread, model=vendor.model, modelProvider="vendor", config=config)
            assert app.turn(fork["thread"]["id"])["status"] == "completed", kind
            assert {*vendor.broken} <= {*LEARNT.get(kind, ())}, kind


def of_type(items, kind, field):
    return [each[field] for each in items if each["type"] == kind]


@pytest.mark.parametrize("folder", ["node_modules", "codex-0.141/node_modules"])
def test_codex(world, folder):
    program = next(path for path in (INTEROP / folder / "@openai").rglob("codex") if path.is_file())
    home, picture = world.outside, world.workspace / "a.png"
    Image.new("RGB", (40, 40), "red").save(picture)
    settings = 'model = "gpt-5.5"\nmodel_provider = "own"\napproval_policy = "never"\n'
    provider = f'[model_providers.own]\nname = "own"\nbase_url = "{world.model.url}"\n'
    (home / "config.toml").write_text(f'{OFFLINE_CODEX}{settings}sandbox_mode = "danger-full-access"\n{provider}')
    env = {"HOME": str(home), "CODEX_HOME": str(home), "PATH": os.defpath}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([program, "app-server"], cwd=world.workspace, env=env, **pipes) as process:
        codex = App(process)
        codex.call("initialize", clientInfo={"name": "test", "version": "1"}, capabilities={"experimentalApi": True})
        thread = codex.thread()
        work = call("exec_command", {"cmd": "echo hi; exit 3"}, think="Hm."), call("exec_command", {"cmd": PATCH})
        given = [{"type": "localImage", "path": str(picture)}, {"type": "text", "text": script(*work, say("one"))}]
        codex.call("turn/start", threadId=thread, input=given)
        codex.take("turn/completed")
        codex.call("thread/name/set", threadId=thread, name="Named")
        fork = codex.call("thread/fork", threadId=thread)["thread"]["id"]
        dropped = codex.turn(fork, say("dropped"))["id"]
        if "0.141" in folder:
            codex.call("thread/rollback", threadId=fork, numTurns=1)
        else:
            codex.call("thread/revert", threadId=fork, beforeTurnId=dropped)
        codex.turn(fork, say("kept"))
        codex.call("thread/archive", threadId=fork)
        codex.call("thread/compact/start", threadId=thread)
        codex.take("turn/completed", threadId=thread)
        codex.turn(thread, say("two"))
        codex.call("thread/shellCommand", threadId=thread, command="echo mine")
        codex.take("turn/completed", threadId=thread)
        process.stdin.close()

    app = imported(world, home, {"CODEX_HOME": str(home)})
    items = items_of(app, thread)
    assert [each["type"] for each in items] == [
        *("userMessage", "reasoning", "commandExecution", "fileChange", "agentMessage"),
        *("contextCompaction", "userMessage", "agentMessage", "commandExecution"),
    ]
    assert (items[-1]["source"], items[-1]["aggregatedOutput"].strip()) == ("userShell", "mine")
    assert [each["type"] for each in items[0]["content"]] == ["image", "text"]
    assert [items[2][key] for key in ("status", "exitCode", "aggregatedOutput")] == ["failed", 3, "hi\n"]
    assert of_type(items_of(app, fork), "agentMessage", "text") == ["one", "kept"]
    assert [each["id"] for each in app.call("thread/list", archived=True)["data"]] == [fork]
    continue_with_every_vendor(app, fork)
    opened = app.call("thread/resume", threadId=thread)
    assert (opened["thread"]["name"], opened["cwd"]) == ("Named", str(world.workspace))
    assert opened["sandbox"]["type"] != "dangerFullAccess"
    assert app.turn(thread, say("three"))["status"] == "completed"
    assert outputs(world.model.requests[-1]) == []  # the summary stands for the calls


def test_claude_code(world):
    home, file = world.outside, str(world.workspace / "new.txt")
    env = ClaudeCode(home, world.model).env | {"HOME": str(home), "CLAUDE_CONFIG_DIR": str(home / "claude")}
    env["PATH"] = os.pathsep.join([*map(str, PATH), os.defpath])
    Image.new("RGB", (40, 40), "red").save(picture := world.workspace / "a.png")

    def claude(prompt, *flags):
        command = ["claude", "--print", *flags, "--allowedTools", "Bash", "Read", "Write", "Edit"]
        subprocess.run(command, input=prompt.encode(), cwd=world.workspace, env=env, check=True, timeout=60)

    both = together(call("Bash", {"command": "echo hi; exit 3"}), call("Read", {"file_path": str(picture)}))
    edit = call("Edit", {"file_path": file, "old_string": "a", "new_string": "b"})
    claude(script(both, call("Write", {"file_path": file, "content": "a\n"}), edit, say("one")), "--name", "Named")
    claude("/compact", "--continue")
    claude(script(say("two")), "--continue")

    app = imported(world, home, {"CLAUDE_CONFIG_DIR": env["CLAUDE_CONFIG_DIR"]})
    [thread] = app.call("thread/list")["data"]
    assert (thread["name"], thread["cwd"]) == ("Named", str(world.workspace))
    items = items_of(app, thread["id"])
    assert [each["type"] for each in items] == [
        *("userMessage", "commandExecution", "dynamicToolCall", "fileChange", "fileChange", "agentMessage"),
        *("contextCompaction", "userMessage", "agentMessage"),
    ]
    assert (items[1]["exitCode"], items[2]["contentItems"][0]["type"]) == (3, "inputImage")
    assert items[4]["changes"][0]["diff"] == "@@ -1,1 +1,1 @@\n-a\n+b\n"
    continue_with_every_vendor(app, thread["id"])
    assert world.run("exec", "resume", thread["id"], script(say("three"))).stdout == "three\n"


def test_a_codex_clients_import_fits_the_schema_and_every_vendor_takes_its_calls(world, codex_schema):
    busy_transcript(world.root / ".claude", 1, str(world.workspace))
    app = world.app()
    codex_schema("ExternalAgentConfigDetectResponse", found := app.call("externalAgentConfig/detect", includeHome=True))
    found["items"][0]["details"]["sessions"].append({"path": "/nowhere.jsonl", "cwd": "/"})
    app.call("externalAgentConfig/import", migrationItems=found["items"])
    completed = app.take("externalAgentConfig/import/completed")["params"]
    codex_schema("ExternalAgentConfigImportCompletedNotification", completed)
    assert [len(completed["itemTypeResults"][0][key]) for key in ("successes", "failures")] == [1, 1]
    continue_with_every_vendor(app, uuid(1))
