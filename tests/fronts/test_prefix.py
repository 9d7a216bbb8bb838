"""Each request of a thread extends the one before it, and the model still knows what holds now."""

import json
import subprocess
from contextlib import closing
from itertools import count
from tempfile import mkdtemp

import pytest
from harness import TRUSTED, World, outputs, texts, until
from hypothesis import example, given, settings
from hypothesis import strategies as st
from model_wire import APIS

from moorage.testing import ScriptedModel, call, fake_server, say

MODES = {"readOnly": "read-only", "workspaceWrite": "workspace-write", "dangerFullAccess": "danger-full-access"}
ZONES = ("<+14>-14", "Etc/GMT+12")  # they never have the same date
DEEDS = ["talk", "edit", "remove", "skill", "policy", "search", "resume", "fork", "revert", "compact", "review"]
DEEDS += ["schema", "fail", "fail after a call", "interrupt"]


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    with ScriptedModel() as model, closing(World(tmp_path_factory.mktemp("prefix").resolve(), model)) as world:
        yield world


def blocks(request):
    """A request as the model reads it. Marks for the cache move on with each request, and are not read."""
    request = json.loads(
        json.dumps(request), object_hook=lambda found: {k: v for k, v in found.items() if k != "cache_control"}
    )
    head = [request.get(key) for key in ("tools", "instructions", "system")]
    if "system" in request:  # this API reads neighbouring messages of one role as one, and caches by the block
        return [*head, *((each["role"], block) for each in request["messages"] for block in each["content"])]
    return [*head, *(request.get("input") or request["messages"])]


class User:
    """Does things to one thread, and checks every request that it causes."""

    def __init__(self, world, api):
        world.configure("mcp_tool_search_share = 0", f'wire_api = "{api}"', one=fake_server())
        self.world, self.numbers, self.folder = world, count(), world.root / mkdtemp(dir=world.root)
        self.apps = [world.app(env={"TZ": zone}) for zone in ZONES]
        self.thread = self.apps[0].thread(cwd=str(self.folder))
        self.rule, self.mode, self.developer = None, "workspaceWrite", None
        self.turns = []
        """The id of each turn, with the last request up to its end."""

    def do(self, deed):
        app, number = self.apps[0], next(self.numbers)
        if deed == "edit":
            self.rule = f"Follow rule {number}."
            (self.folder / "AGENTS.md").write_text(self.rule + " Really." * 600 * (number % 2))
        elif deed == "remove":
            self.rule = (self.folder / "AGENTS.md").unlink(missing_ok=True)
        elif deed == "skill":
            (skill := self.folder / f".claude/skills/s{number}").mkdir(parents=True)
            (skill / "SKILL.md").write_text("---\ndescription: Helps.\n---\n")
        elif deed == "policy":
            self.mode = list(MODES)[(list(MODES).index(self.mode) + 1) % 3]
        elif deed in ("resume", "restart"):
            app.unload(self.thread)
            self.apps.reverse()
            if deed == "restart":
                assert self.world.run("daemon", "stop").returncode == 0
                self.apps = [self.world.app(env={"TZ": zone}) for zone in ZONES]
            self.developer = f"Speak language {number}."
            told = {"developerInstructions": self.developer, "baseInstructions": f"You are number {number}."}
            self.apps[0].call("thread/resume", threadId=self.thread, **told)
        elif deed == "fork":
            self.thread = app.call("thread/fork", threadId=self.thread)["thread"]["id"]
        elif deed == "revert" and self.turns:
            app.call("thread/revert", threadId=self.thread, beforeTurnId=self.turns.pop()[0])
        elif deed == "compact":
            app.call("thread/compact/start", threadId=self.thread)
            self.turns.append((app.take("turn/completed", threadId=self.thread)["params"]["turn"]["id"], []))
        elif deed == "review":
            review = app.call("review/start", threadId=self.thread, target={"type": "uncommittedChanges"})
            self.turns.append((app.end_of(review["turn"]["id"])["id"], self.last()))
        elif deed.startswith("fail"):
            self.turn(*[call("update_plan", {"plan": []})] * (deed != "fail"), say("No.", fail=[403] * 9), end="failed")
        elif deed == "interrupt":
            self.turn(say(*["Half"] * (number % 2), think="Hm.", hold="for good"), end="interrupted")
        found = [
            call("search_tools", {"query": "read"}, think="Hm."),
            call("call_mcp_tool", {"name": "mcp__one__read"}),
        ]
        self.turn(
            *found * (deed == "search"),
            say("Done.", think="So."),
            schema={"type": "object"} if deed == "schema" else None,
        )

    def last(self):
        return self.turns[-1][1] if self.turns else []

    def turn(self, *steps, schema=None, end="completed"):
        requests, before = self.world.model.requests, self.last()
        requests.clear()
        app = self.apps[0]
        begun = app.begin_turn(self.thread, *steps, sandboxPolicy={"type": self.mode}, outputSchema=schema)
        if end == "interrupted":
            until(lambda: requests)
            app.call("turn/interrupt", threadId=self.thread, turnId=begun)
        turn = app.end_of(begun)
        assert (turn["status"], len(requests)) == (end, len(steps))
        for request in map(blocks, requests):
            assert request[: len(before)] == before
            before = request
        self.turns.append((turn["id"], before))
        sent = json.dumps([*before[1:]])
        assert sent.rpartition("The sandbox policy is ")[2].startswith(MODES[self.mode])
        assert not self.developer or sent[sent.rindex("Speak language") :].startswith(self.developer)
        assert (sent.rfind("fits this schema") > sent.rfind("disregard the schema")) == bool(schema)
        if self.rule:
            assert sent[sent.rindex("Follow rule") :].startswith(self.rule)
        assert (sent.rfind("Follow rule") > sent.rfind("disregard the instructions")) == bool(self.rule)

    def leave(self):
        for app in self.apps:
            app.process.kill()


@given(st.lists(st.sampled_from(DEEDS), min_size=6, max_size=14), st.sampled_from(APIS))
@example(["edit", "search", "policy", "compact", "edit", "restart", "review", "fork", "remove", "revert"], "anthropic")
@example(["schema", "edit", "search", "resume", "compact", "revert", "revert", "skill", "fork", "policy"], "chat")
@example(["fail", "interrupt", "fail after a call", "interrupt", "edit", "fail", "resume"], "chat")
@settings(max_examples=2)
def test_each_request_extends_the_one_before(world, deeds, api):
    user = User(world, api)
    try:
        for deed in deeds:
            user.do(deed)
    finally:
        user.leave()


def test_only_a_change_is_told_and_a_compaction_begins_with_what_holds(world, tmp_path):
    world.configure()
    (notes := tmp_path / "AGENTS.md").write_text("Prices are cents.")
    app = world.app()
    thread = app.thread(cwd=str(tmp_path))
    app.turn(thread, say("one"))
    app.turn(thread, say("two"))
    assert "[moorage:" not in json.dumps(world.model.requests[-1])
    notes.write_text("Prices are yen.")
    app.turn(thread, say("three"), approvalPolicy="never")
    *_, policy, _, doc, prompt = world.model.requests[-1]["input"]
    assert policy["role"] == "developer" and "approval policy is never" in str(policy)
    assert "Prices are yen." in str(doc) and "three" in str(prompt)
    app.call("thread/compact/start", threadId=thread)
    app.take("turn/completed")
    app.turn(thread, say("four"))
    summarising, after = map(json.dumps, world.model.requests[-2:])
    assert "Prices" not in summarising and "Prices are yen." in after and "cents" not in after


def test_the_model_is_told_of_the_logins_programs_and_the_repository_runs_nothing(world, tmp_path):
    world.configure()
    for name in ("bin/rg", "hook"):
        (program := tmp_path / name).parent.mkdir(exist_ok=True)
        program.write_text(f"#!/bin/sh\n: >{tmp_path}/ran")
        program.chmod(0o755)
    (tmp_path / ".profile").write_text(f"until [ -e ~/go ]; do sleep 0.05; done; PATH={tmp_path}/bin:$PATH")
    subprocess.run(["git", "init", "-qb", "topic", repository := tmp_path / "repository"], check=True)
    subprocess.run(["git", "config", "core.fsmonitor", tmp_path / "hook"], cwd=repository, check=True)
    (skill := repository / ".claude/skills/notes").mkdir(parents=True)
    (skill / "SKILL.md").write_text("---\ndescription: Writes notes.\n---\n")
    app = world.app(
        "-c", "allow_login_shell=true", env={"HOME": str(tmp_path), "PATH": "/nowhere", "SHELL": "/bin/bash"}
    )
    app.turn(thread := app.thread(cwd=str(repository), **TRUSTED), say("Hello."))
    assert "login may add rg" in json.dumps(world.model.requests[-1])  # the turn has not waited for it
    (tmp_path / "go").touch()
    app.turn(thread, call("exec_command", {"cmd": ":"}))
    app.turn(thread, say("Again."))
    sent = json.dumps(world.model.requests[-1])
    for told in ("you have rg", "run in /bin/bash", "the branch topic", "Writes notes.", "An AGENTS.md in a folder"):
        assert told in sent
    assert not (tmp_path / "ran").exists()


def test_what_a_profile_has_denied_since_is_not_sent_again(world, tmp_path):
    world.configure(
        'default_permissions = ":workspace"\n'
        'permissions.p = { extends = ":workspace", filesystem.":workspace_roots" = { "private" = "deny" } }'
    )
    (tmp_path / "AGENTS.md").write_text("Be kind. @private/a.md")
    (tmp_path / "private").mkdir()
    (tmp_path / "private/a.md").write_text("SECRET one")
    app = world.app(greet=False)
    app.call("initialize", clientInfo={"name": "test", "version": "1"}, capabilities={"experimentalApi": True})
    thread = app.thread(cwd=str(tmp_path))
    app.turn(thread, say("one"))
    (tmp_path / "private/a.md").write_text("SECRET two")
    app.turn(thread, say("two"))
    assert json.dumps(world.model.requests[-1]).count("SECRET") == 2
    (tmp_path / "AGENTS.md").write_text("Be kind.")
    app.turn(thread, say("three"))
    app.turn(thread, say("four"), permissions="p")
    app.unload(thread)
    app.call("thread/resume", threadId=thread)
    app.turn(thread, say("five"))
    before, after = world.model.requests[-2:]
    assert "SECRET" not in json.dumps([before, after]) and after["input"][: len(before["input"])] == before["input"]
    assert "Be kind." in texts(after, "user")[0]


def test_a_found_tool_is_shown_approved_and_called_as_itself(world, tmp_path):
    world.log = tmp_path / "server.log"
    world.configure(
        "mcp_tool_search_share = 0", one=fake_server(log=world.log) | {"default_tools_approval_mode": "prompt"}
    )
    app = world.app()
    wrong = [{"name": "exec_command"}, {"name": "mcp__one__read", "arguments": "["}, {"name": "mcp__one__read", "n": 1}]
    right = [{"name": "mcp__one__read", "arguments": each} for each in ({"n": 1}, '{"n": 2}')]
    turn = app.begin_turn(app.thread(), *(call("call_mcp_tool", each) for each in (*wrong, *right)))
    for number, action in ((1, "decline"), (2, "accept")):
        asked = app.take("mcpServer/elicitation/request")
        assert asked["params"]["_meta"]["tool_params"] == {"n": number}
        app.send(id=asked["id"], result={"action": action})
    app.end_of(turn)
    assert [(each["tool"], each["arguments"]) for each in app.items("mcpToolCall")] == [
        ("read", {"n": n}) for n in (1, 2)
    ]
    assert [each["params"]["arguments"] for each in world.received("tools/call")] == [{"n": 2}]
    last = world.model.requests[-1]
    assert all(each.startswith("The call was not run") for each in outputs(last)[:3])
    assert [json.loads(each["arguments"]) for each in last["input"] if each["type"] == "function_call"][3:] == right
