"""Real Claude Code, Gemini CLI and OpenCode, adopted, with real servers. Run it through tests/interop/only_loopback."""

import json
import os
import shutil
import subprocess
from contextlib import ExitStack, closing

import psutil
import pytest
from harness import until
from interop.agents.gemini_model import GeminiModel
from interop.agents.programs import INTEROP, PATH, ClaudeCode, GeminiCli, OpenCode
from interop.differential.remote import Remote

from moorage.testing import ScriptedModel, call, say, script

PATIENCE = 110
PROGRAMS = {"filesystem": "server-filesystem", "git": "mcp-server-git", "notion": "notion-mcp-server"}


@pytest.fixture
def agents(world):
    interfaces = [name for name, each in psutil.net_if_stats().items() if each.isup]
    assert interfaces == ["lo"], "these agents must not have a network: run pytest through tests/interop/only_loopback"
    shutil.copytree(INTEROP / "offline" / "home", world.root, dirs_exist_ok=True)
    world.env["PATH"] = os.pathsep.join([*map(str, PATH), world.env["PATH"]])
    with ScriptedModel() as anthropic, ScriptedModel() as chat, closing(GeminiModel()) as gemini:
        yield [ClaudeCode(world.root, anthropic), GeminiCli(world.root, gemini), OpenCode(world.root, chat)]


@pytest.fixture
def notion():
    with Remote() as remote:
        yield remote
        remote.shutdown()


class Run:
    """One command of an agent's, in the workspace."""

    def __init__(self, world, agent, line, prompt=""):
        self.agent, self._log = agent, world.outside / f"{agent.name}.log"
        with self._log.open("w") as log:
            streams = {"stdin": subprocess.PIPE, "stdout": log, "stderr": log}
            self._process = subprocess.Popen(line, cwd=world.workspace, env=world.env | agent.env, **streams)
        with self._process.stdin as stdin:
            stdin.write(prompt.encode())

    def results(self, count):
        """The results of its calls, once its model has been sent that many."""

        def sent():
            assert self._process.poll() is None, self._log.read_text()
            found = map(self.agent.results, self.agent.model.requests)
            return next((each for each in found if len(each) == count), None)

        return until(sent, PATIENCE)

    def output(self):
        assert self._process.wait(PATIENCE) == 0, self._log.read_text()
        return self._log.read_text()

    def close(self):
        self._process.kill()
        self._process.wait()


def add_servers(world, agent, notion):
    servers = {
        "filesystem": (["npx", "-y", "@modelcontextprotocol/server-filesystem", str(world.workspace)], {}),
        "git": (["uvx", "mcp-server-git"], {}),
        "notion": (["npx", "-y", "@notionhq/notion-mcp-server"], {"NOTION_TOKEN": "dummy", "BASE_URL": notion.url}),
    }
    for server, (line, env) in servers.items():
        with closing(Run(world, agent, agent.adding(server, line, env))) as adding:
            adding.output()


def call_each_server(world, agent):
    """The agent stays connected until its model is released."""
    tool, note = agent.tool_name.format, world.workspace / f"{agent.name}.txt"
    note.write_text(f"A note for {agent.name}")
    prompt = script(
        call(tool("filesystem", "read_text_file"), {"path": str(note)}),
        call(tool("git", "git_status"), {"repo_path": str(world.workspace)}),
        call(tool("notion", "API-post-search"), {"query": f"pages of {agent.name}"}),
        say("All three answered.", hold="counted"),
    )
    return Run(world, agent, agent.running(PROGRAMS), prompt)


@pytest.mark.timeout(600)
def test_adopted_agents_share_one_process_for_each_server(world, agents, notion):
    subprocess.run(["git", "init", "-q", "-b", "harbour", world.workspace], check=True)
    for agent in agents:
        add_servers(world, agent, notion)
    written = {agent: agent.file.read_bytes() for agent in agents}
    assert world.run("adopt", "--yes").returncode == 0
    adopted = {agent: agent.file.read_bytes() for agent in agents}

    with ExitStack() as stack:
        runs = [stack.enter_context(closing(call_each_server(world, agent))) for agent in agents]
        for run in runs:
            note, status, found = run.results(3)
            assert f"A note for {run.agent.name}" in note
            assert "On branch harbour" in status
            assert "results" in found and f"pages of {run.agent.name}" in found
        rows, explained = json.loads(world.run("ps", "--json").stdout)["servers"], world.run("ps").stdout
        running = {server: [each.pid for each in world.processes(word)] for server, word in PROGRAMS.items()}
        for run in runs:
            run.agent.model.release("counted")
            assert "All three answered." in run.output()

    used = {agent: agent.file.read_bytes() for agent in agents}
    assert world.run("adopt", "--undo", "--yes").returncode == 0
    for agent in agents:
        if used[agent] == adopted[agent]:
            assert agent.file.read_bytes() == written[agent]
        else:  # what the agent has since saved there has to stay
            entries = {agent.servers_key: json.loads(written[agent])[agent.servers_key]}
            assert json.loads(agent.file.read_bytes()) == json.loads(used[agent]) | entries

    assert sorted(row["name"] for row in rows) == sorted(PROGRAMS), explained
    for row in rows:
        holders = sorted(label.split()[1] for label in row["agents"])
        assert holders == ["claude-code", "gemini-cli-mcp-client", "opencode"], explained
        others = set(running[row["name"]]) - set(row["relay_pids"])  # a relay's command line names its server too
        assert others == {row["pid"]}, f"a launcher or a copy runs beside it: {running}\n{explained}"
