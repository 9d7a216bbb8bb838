"""What agents forbid outside a server's entry: `mcp import` keeps it, and `adopt` does not defeat it."""

import json

import pytest

from moorage.config.adopt.agent_files import chosen_files
from moorage.config.adopt.conversion import converted
from moorage.config.adopt.entries import entries_in, parse_agent_file
from moorage.config.adopt.rules.rulebook import Rulebook
from moorage.config.adopt.wrapping import HubCommand, within_rules, wrapped
from moorage.domain.errors import ConfigError

STDIO, HTTP = {"command": "run", "args": ["it"]}, {"url": "https://db.example.com/mcp?v=1"}
CLAUDE, SETTINGS, MANAGED = ".claude.json", ".claude/settings.json", "etc/claude-code/managed-settings.json"
GEMINI, QWEN, POLICY = ".gemini/settings.json", ".qwen/settings.json", ".gemini/policies/mine.toml"
OPENCODE, ZED, CODEX = ".config/opencode/opencode.json", ".config/zed/settings.json", ".codex/config.toml"
VSCODE, REQUIREMENTS = ".config/Code/User/settings.json", "etc/codex/requirements.toml"
HOMES = {
    "claude-code": (CLAUDE, "mcpServers"),
    "claude-desktop": (".config/Claude/claude_desktop_config.json", "mcpServers"),
    "cursor": (".cursor/mcp.json", "mcpServers"),
    "vscode": (".config/Code/User/mcp.json", "servers"),
    "gemini": (GEMINI, "mcpServers"),
    "qwen": (QWEN, "mcpServers"),
    "zed": (ZED, "context_servers"),
    "opencode": (OPENCODE, "mcp"),
}
FREE, OFF, NONE = {}, {"enabled": False}, {"enabled_tools": []}
NO_DROP, ONLY_READ = {"disabled_tools": ["drop"]}, {"enabled_tools": ["read"]}
ASKS, ASKS_DROP = {"default_tools_approval_mode": "prompt"}, {"tools": {"drop": {"approval_mode": "prompt"}}}


class Machine:
    """One directory stands for both / and the home, and the user works in its `work`."""

    def __init__(self, root):
        self.root, self.cwd, self.env = root, root / "work", {"HOME": str(root), "WORD": "it"}

    def entry(self, agent, files, written=STDIO, file=None):
        """Saves `files`, and a server `db` in the agent's own file unless `file` names one that has it."""
        if agent == "codex":
            lines = "".join(f"{key} = {json.dumps(value)}\n" for key, value in written.items())
            files = files | {CODEX: f"[mcp_servers.db]\n{lines}{files.get(CODEX, '')}"}
        elif not file:
            path, section = HOMES[agent]
            files = files | {path: {section: {"db": written}} | files.get(path, {})}
        for name, content in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            text = content if isinstance(content, str) else json.dumps(content)
            (self.root / name).write_text(text.replace("ROOT", str(self.root)))
        chosen = ([], [str(self.root / file)]) if file else ([agent], [])
        places = chosen_files(*chosen, self.env, self.cwd)
        found = (
            (place, entries_in(place.path, parse_agent_file(place.path, place.path.read_bytes()))) for place in places
        )
        place, entries = next(pair for pair in found if pair[1])
        return entries[0], place, Rulebook(place, self.env, self.cwd, self.root)

    def imported(self, *setup, **more):
        """The limits that the copy has, and the notes on them."""
        entry, place, rules = self.entry(*setup, **more)
        copy, notes = rules.limits(entry).applied(converted(entry, place, self.env).entry)
        return {key: copy[key] for key in copy if key not in ("command", "args", "url", "cwd")}, " ".join(notes)

    def adopted(self, *setup, **more):
        entry, _, rules = self.entry(*setup, **more)
        return within_rules(entry, wrapped(entry, HubCommand(("moorage",)), inherits=True), rules)


@pytest.fixture
def machine(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.platform", "linux")
    return Machine(tmp_path)


def deny(*rules):
    return {"permissions": {"deny": list(rules)}}


def listed(key, **rule):
    return {f"{key}McpServers": [rule]}


def policy(*rules):
    return "".join("[[rule]]\n" + "".join(f"{key} = {json.dumps(rule[key])}\n" for key in rule) for rule in rules)


def identity(text):
    return {REQUIREMENTS: f"[mcp_servers.db]\nidentity = {text}"}


def hook(event, matcher):
    return {"hooks": {event: [{"matcher": matcher, "hooks": [{"type": "command", "command": "check"}]}]}}


EXACT = [
    ("claude-code", {SETTINGS: deny("mcp__db__drop", "mcp__other__read", "Bash(rm *)")}, NO_DROP),
    ("claude-code", {"work/.claude/settings.local.json": deny("mcp__db__drop")}, NO_DROP),
    ("claude-code", {"etc/claude-code/managed-settings.d/1.json": deny("mcp__db__drop")}, NO_DROP),
    ("claude-code", {".claude/remote-settings.json": {"permissions": {"deny": "mcp__db__drop"}}}, NO_DROP),
    *(("claude-code", {MANAGED: deny(rule)}, NONE) for rule in ("mcp__db", "mcp__db__*", "mcp__*", "mcp__d*", "*")),
    ("claude-code", {SETTINGS: deny("mcp__db2", "mcp__d", "mcp__db_admin__*", "Read")}, FREE),
    ("claude-code", {SETTINGS: {"permissions": {"ask": ["mcp__db__drop"], "allow": ["mcp__db"]}}}, ASKS_DROP),
    ("claude-code", {SETTINGS: {"permissions": {"ask": ["mcp__db"]}}}, ASKS),
    ("claude-code", {SETTINGS: hook("PreToolUse", "Bash|mcp__db__drop")}, ASKS_DROP),
    ("claude-code", {SETTINGS: hook("PreToolUse", "mcp__.*")}, ASKS),
    ("claude-code", {SETTINGS: hook("PreToolUse", "mcp__other__.*")}, FREE),
    ("claude-code", {CLAUDE: {"projects": {"ROOT/work": {"disabledMcpServers": ["db"]}}}}, OFF),
    ("claude-code", {CLAUDE: {"projects": {"/elsewhere": {"disabledMcpServers": ["db"]}}}}, OFF),
    ("claude-code", {SETTINGS: {"disabledMcpjsonServers": ["db"]}}, FREE),
    ("claude-code", {SETTINGS: listed("denied", serverName="db")}, OFF),
    ("claude-code", {MANAGED: listed("denied", serverCommand=["run", "${WORD}"])}, OFF),
    ("claude-code", {MANAGED: listed("denied", serverCommand=["run"])}, FREE),
    ("claude-code", {SETTINGS: {"allowedMcpServers": []}}, OFF),
    ("claude-code", {SETTINGS: listed("allowed", serverCommand=["run", "it"])}, FREE),
    (
        "claude-code",
        {MANAGED: listed("allowed", serverCommand=["x"]), SETTINGS: listed("allowed", serverName="db")},
        OFF,
    ),
    ("claude-code", {MANAGED: listed("allowed", serverName="x"), SETTINGS: listed("allowed", serverName="db")}, FREE),
    (
        "claude-code",
        {
            MANAGED: {"allowedMcpServers": [], "allowManagedMcpServersOnly": True},
            SETTINGS: listed("allowed", serverName="db"),
        },
        OFF,
    ),
    ("claude-code", {SETTINGS: {"allowedMcpServers": []}, f"work/{SETTINGS}": listed("allowed", serverName="db")}, OFF),
    ("claude-code", {"etc/claude-code/managed-mcp.json": {"mcpServers": {}}}, OFF),
    ("claude-code", {MANAGED: {"strictPluginOnlyCustomization": ["mcp"]}}, OFF),
    ("claude-desktop", {MANAGED: listed("denied", serverName="db")}, OFF),
    ("claude-desktop", {SETTINGS: {"allowedMcpServers": []}}, FREE),
    ("codex", {REQUIREMENTS: "[mcp_servers]"}, OFF),
    ("codex", {REQUIREMENTS: 'allowed_sandbox_modes = ["read-only"]'}, FREE),
    ("codex", identity('{ command = "run" }'), FREE),
    ("codex", identity('{ command = { executable = "run", args = [{ match = "regex", expression = "i" }] } }'), OFF),
    ("codex", {"etc/codex/managed_config.toml": 'mcp_servers.db.disabled_tools = ["drop"]'}, NO_DROP),
    ("codex", {f"work/{CODEX}": "mcp_servers.db.enabled = false"}, OFF),
    ("cursor", {".cursor/cli-config.json": deny("Mcp(db:drop)", "Mcp(other:*)", "Shell(rm)")}, NO_DROP),
    ("cursor", {"work/.cursor/cli.json": deny("Mcp(*:*)")}, NONE),
    ("cursor", {".cursor/projects/work/mcp-disabled.json": ["db"]}, OFF),
    ("vscode", {VSCODE: {"chat.mcp.access": "none"}}, OFF),
    ("vscode", {VSCODE: {"chat.mcp.access": "all", "chat.mcp.allowedServers": [{"serverName": "db"}]}}, FREE),
    ("vscode", {"etc/vscode/policy.json": {"ChatDeniedMcpServers": '[{"serverName": "db"}]'}}, OFF),
    ("vscode", {"etc/github-copilot/managed-settings.json": listed("allowed", serverName="x")}, OFF),
    ("gemini", {GEMINI: {"mcp": {"excluded": ["DB"]}}}, OFF),
    ("gemini", {GEMINI: {"mcp": {"allowed": ["other"]}}}, OFF),
    ("gemini", {GEMINI: {"mcp": {"allowed": ["db"], "excluded": ["other"]}}}, FREE),
    ("gemini", {GEMINI: {"mcp": {"allowed": ["db"]}}, "etc/gemini-cli/settings.json": {"mcp": {"allowed": []}}}, OFF),
    ("gemini", {f"work/{GEMINI}": {"excludeMCPServers": ["db"]}}, OFF),
    ("gemini", {".gemini/mcp-server-enablement.json": {"db": {"enabled": False}}}, OFF),
    ("gemini", {".gemini/mcp-server-enablement.json": {"db": {"enabled": True}, "x": {"enabled": False}}}, FREE),
    ("gemini", {"etc/gemini-cli/settings.json": {"mcpServers": {"db": STDIO | {"includeTools": ["read"]}}}}, ONLY_READ),
    *(
        ("gemini", {GEMINI: {"tools": {"exclude": [name, "run_shell_command(rm)", "mcp_x_read"]}}}, NO_DROP)
        for name in ("mcp_db_drop", "mcp_*_drop", "drop", "db__drop")
    ),
    ("gemini", {GEMINI: {"tools": {"core": ["read_file", "mcp_db_read"]}}}, ONLY_READ),
    ("gemini", {GEMINI: {"tools": {"confirmationRequired": ["mcp_db_drop"]}}}, ASKS_DROP),
    ("gemini", {GEMINI: {"tools": {"sandbox": "docker"}}}, OFF),
    ("gemini", {GEMINI: {"tools": {"sandbox": {"enabled": False, "command": "docker"}}}}, FREE),
    ("gemini", {GEMINI: hook("BeforeTool", "mcp_db_.*")}, ASKS),
    ("gemini", {POLICY: policy({"mcpName": "*", "toolName": ["drop"], "decision": "deny"})}, NO_DROP),
    ("gemini", {POLICY: policy({"toolName": "*", "decision": "deny", "modes": ["plan"]})}, FREE),
    ("gemini", {"etc/gemini-cli/policies/a.toml": policy({"toolName": "mcp_*", "decision": "ask_user"})}, ASKS),
    (
        "gemini",
        {
            POLICY: policy(
                {"mcpName": "db", "toolName": "read", "decision": "allow", "priority": 100},
                {"mcpName": "db", "toolName": "drop", "decision": "allow", "priority": 100, "argsPattern": "tmp"},
                {"mcpName": "db", "decision": "deny", "priority": 20},
            )
        },
        ONLY_READ,
    ),
    ("qwen", {QWEN: {"mcp": {"excluded": ["d?"]}}}, OFF),
    ("qwen", {QWEN: {"mcp": {"allowed": ["*b"]}}, "etc/qwen-code/settings.json": {"mcp": {"allowed": ["x"]}}}, FREE),
    ("qwen", {QWEN: {"mcp": {"allowed": []}}, f"work/{QWEN}": {"mcp": {"allowed": ["db"]}}}, OFF),
    ("qwen", {QWEN: {"tools": {"disabled": ["mcp__db__drop"]}}}, NO_DROP),
    ("qwen", {"etc/qwen-code/system-defaults.json": deny("mcp__db")}, NONE),
    ("opencode", {OPENCODE: {"tools": {"db_*": False}}}, NONE),
    ("opencode", {OPENCODE: {"tools": {"db*": False, "db_read": True}}}, ONLY_READ),
    ("opencode", {OPENCODE: {"permission": {"db_drop": "deny", "bash": {"*": "deny"}}}}, NO_DROP),
    ("opencode", {OPENCODE: {"permission": {"db_drop": "deny", "*": "allow"}}}, FREE),
    ("opencode", {OPENCODE: {"permission": "ask"}}, ASKS),
    (
        "opencode",
        {OPENCODE: {"permission": {"*": "ask", "db_read": "allow", "db_drop": {"*": "deny"}}}},
        ASKS | NO_DROP | {"tools": {"read": {"approval_mode": "auto"}}},
    ),
    (
        "opencode",
        {OPENCODE: {"agent": {"build": {"tools": {"db_drop": False}}, "plan": {"permission": "deny"}}}},
        NO_DROP,
    ),
    ("opencode", {OPENCODE: {"tools": {"db_*": False}}, "work/opencode.json": {"tools": {"db_*": True}}}, NONE),
    ("opencode", {"work/.opencode/opencode.jsonc": {"mcp": {"db": {"enabled": False}}}}, OFF),
    ("opencode", {"etc/opencode/opencode.json": {"permission": {"db_drop": "ask"}}}, ASKS_DROP),
    ("opencode", {OPENCODE: {"permissions": [{"action": "db_drop", "resource": "*", "effect": "deny"}]}}, NO_DROP),
    ("zed", {ZED: {"agent": {"tool_permissions": {"tools": {"mcp:db:drop": {"default": "deny"}}}}}}, NO_DROP),
    (
        "zed",
        {ZED: {"agent": {"profiles": {"write": {"context_servers": {"db": {"tools": {"drop": False}}}}}}}},
        NO_DROP,
    ),
    (
        "zed",
        {
            ZED: {
                "agent": {
                    "default_profile": "p",
                    "profiles": {"p": {"context_servers": {"db": {"tools": {"read": True}}}}},
                }
            }
        },
        ONLY_READ,
    ),
    ("zed", {"work/.zed/settings.json": {"context_servers": {"db": {"enabled": False}}}}, OFF),
]


@pytest.mark.parametrize(("agent", "files", "wanted"), EXACT)
def test_a_copy_has_its_agents_limits_and_a_note_names_their_file(machine, agent, files, wanted):
    limits, notes = machine.imported(agent, files)
    assert limits == wanted and "stricter" not in notes
    assert any(name in notes for name in files) == bool(wanted)


@pytest.mark.parametrize(
    ("agent", "files", "wanted"),
    [
        ("claude-code", {SETTINGS: deny("mcp__db__drop_*")}, NONE),
        ("claude-code", {SETTINGS: deny("mcp__db__drop(table:users)")}, NO_DROP),
        ("claude-code", {SETTINGS: {"permissions": {"ask": ["mcp__*__drop*"]}}}, ASKS),
        ("cursor", {".cursor/cli-config.json": deny("Mcp(*:drop*)")}, NONE),
        ("gemini", {POLICY: policy({"toolName": "mcp_db_drop", "argsPattern": "x", "decision": "deny"})}, NO_DROP),
        ("opencode", {OPENCODE: {"permission": {"*_drop": "deny", "db_read": "allow"}}}, ONLY_READ),
        ("opencode", {OPENCODE: {"permission": {"*": "deny", "db_get_*": "allow"}}}, NONE),
    ],
)
def test_a_rule_that_cannot_be_written_gives_a_stricter_copy_and_says_so(machine, agent, files, wanted):
    limits, notes = machine.imported(agent, files)
    assert limits == wanted and "stricter" in notes


def test_a_pattern_is_exact_where_the_entry_lists_its_tools(machine):
    written = STDIO | {"includeTools": ["read", "drop_all"]}
    limits, notes = machine.imported("qwen", {QWEN: deny("mcp__db__drop*")}, written)
    assert limits == ONLY_READ and "stricter" not in notes


@pytest.mark.parametrize(
    ("key", "pattern", "wanted"),
    [
        ("denied", "https://*.EXAMPLE.com/*", OFF),
        ("denied", "https://db.example.com:443/mcp/", OFF),
        ("denied", "https://db.example.com", OFF),
        ("denied", "https://db.example.com/other", FREE),
        ("allowed", "https://*.example.com/*", FREE),
        ("allowed", "https://*.com/other/*", OFF),
        ("allowed", "https://*mcp", OFF),
    ],
)
def test_a_rule_on_urls_is_kept(machine, key, pattern, wanted):
    assert machine.imported("claude-code", {MANAGED: listed(key, serverUrl=pattern)}, HTTP)[0] == wanted


@pytest.mark.parametrize(
    ("file", "files", "wanted"),
    [
        ("work/.mcp.json", {SETTINGS: {"disabledMcpjsonServers": ["db"]}}, OFF),
        ("work/.mcp.json", {CLAUDE: {"projects": {"ROOT/work2": {"disabledMcpServers": ["db"]}}}}, FREE),
        (f"work/{QWEN}", {".qwen/mcpApprovals.json": {"ROOT/work": {"db": {"status": "rejected"}}}}, OFF),
        (".copilot/mcp-config.json", {".copilot/settings.json": {"disabledMcpServers": ["db"]}}, OFF),
        ("copy.json", {"copy.json": {"mcp": {"excluded": ["db"]}}}, OFF),
        ("copy.json", {"copy.json": {"permission": {"db_drop": "deny"}}, SETTINGS: deny("*")}, NO_DROP),
    ],
)
def test_a_named_file_is_under_the_rules_for_it(machine, file, files, wanted):
    files = files | {file: {"mcpServers": {"db": STDIO}} | files.get(file, {})}
    assert machine.imported(None, files, file=file)[0] == wanted


def test_rules_in_variables_and_moved_files_count(machine):
    machine.env |= {"OPENCODE_PERMISSION": '{"db_drop": "deny"}', "GEMINI_CLI_SYSTEM_SETTINGS_PATH": "../it.json"}
    assert machine.imported("opencode", {"work/x": ""})[0] == NO_DROP
    assert machine.imported("gemini", {"it.json": {"mcp": {"excluded": ["*"]}}})[0] == OFF


def test_a_file_that_two_agents_share_is_under_the_rules_of_both(machine):
    machine.entry("cursor", {"work/x": "", SETTINGS: listed("denied", serverCommand=["run", "it"])})
    (machine.cwd / ".mcp.json").symlink_to(machine.root / ".cursor/mcp.json")
    assert machine.imported("cursor", {})[0] == OFF and machine.adopted("cursor", {}).launch is None


def test_rules_that_cannot_be_read_are_not_taken_for_none(machine):
    for attempt in (machine.imported, machine.adopted):
        with pytest.raises(ConfigError, match=r"managed-settings\.json is not valid JSON"):
            attempt("claude-code", {MANAGED: "{oops"})
    assert machine.adopted("gemini", {POLICY: "[oops"}).launch  # no rule there could depend on the command


@pytest.mark.parametrize(
    ("agent", "files"),
    [
        ("claude-code", {SETTINGS: listed("allowed", serverCommand=["run", "it"])}),
        ("claude-code", {MANAGED: listed("denied", serverCommand=["run", "${UNSET}"])}),
        (
            "claude-code",
            {f"x/{SETTINGS}": listed("denied", serverCommand=["run", "it"]), CLAUDE: {"projects": {"ROOT/x": {}}}},
        ),
        ("claude-desktop", {MANAGED: listed("allowed", serverCommand=["run", "it"])}),
        ("vscode", {VSCODE: {"chat.mcp.deniedServers": [{"serverCommand": ["run", "it"]}]}}),
        ("codex", identity('{ command = "run" }')),
        ("codex", identity('{ command = { executable = "run", args = [{ match = "prefix", value = "i" }] } }')),
        ("codex", {f"work/{CODEX}": 'mcp_servers.db.args = ["other"]'}),
        ("codex", {f"x/{CODEX}": 'mcp_servers.db.env.A = "1"', CODEX: '[projects."ROOT/x"]'}),
        ("opencode", {"work/opencode.json": {"mcp": {"db": {"environment": {"A": "1"}}}}}),
        ("gemini", {"etc/gemini-cli/settings.json": {"tools": {"sandbox": True}}}),
        ("qwen", {QWEN: {"tools": {"sandbox": "podman"}}}),
    ],
)
def test_adopting_leaves_an_entry_that_the_agent_would_then_treat_differently(machine, agent, files):
    launch, note = machine.adopted(agent, files)
    assert launch is None and next(iter(files)) in note


@pytest.mark.parametrize(
    ("agent", "files"),
    [
        ("claude-code", {SETTINGS: listed("allowed", serverName="db") | listed("denied", serverCommand=["run"])}),
        ("claude-code", {SETTINGS: listed("denied", serverUrl="*") | deny("mcp__db")}),
        ("cursor", {SETTINGS: listed("denied", serverCommand=["run", "it"])}),
        ("codex", {f"work/{CODEX}": "mcp_servers.db.enabled = false"}),
        ("codex", {f"work/{CODEX}": 'mcp_servers.db = { command = "other", args = [] }'}),
    ],
)
def test_other_rules_do_not_stand_in_the_way_of_adopting(machine, agent, files):
    launch, note = machine.adopted(agent, files)
    assert launch["command"] == "moorage" and note is None


def test_an_adopted_entry_is_judged_by_its_own_command(machine):
    adopted = {"command": "moorage", "args": ["hub", "--", "run", "it"]}
    files = {MANAGED: listed("denied", serverCommand=["run", "it"])}
    assert machine.imported("claude-code", files, adopted)[0] == OFF
    assert machine.adopted("claude-code", files, adopted).launch == STDIO
    both = [{"serverCommand": ["run", "it"]}, {"serverCommand": ["moorage", *adopted["args"]]}]
    assert machine.adopted("claude-code", {MANAGED: {"allowedMcpServers": both}}, adopted) == (None, None)
