"""Other agents' files: wrapped, unwrapped and converted, with nothing else in them changed."""

import json
import re
import subprocess
import tomllib
from pathlib import Path

import pytest

from moorage.cli.commands.adopt.diff import diff_lines
from moorage.config.adopt.agent_files import AgentFile, chosen_files
from moorage.config.adopt.conversion import converted
from moorage.config.adopt.entries import AgentEntry, entries_in, parse_agent_file
from moorage.config.adopt.revision import revised
from moorage.config.adopt.wrapping import HubCommand, unwrapped, wrapped
from moorage.domain.errors import ConfigError, InvalidInputError

HUB = HubCommand(("moorage",), "/home/me/.moorage")
ELSEWHERE = HubCommand(("moorage",), "/srv/moorage", is_default_home=False)
JSON, TOML = Path("mcp.json"), Path("config.toml")

LAYOUTS = {
    "commented": """// mine
{
  "mcpServers": { /* "command": "no" */
    "my files.v2": {
      "command": "np\\u0078", // why
      "args": [
        // quietly
        "-y",
        "${HOME:-~}/x", 1.10, // last
      ],
      "env": {"B": "${env:B}", "A": "1",},
    },
    "bare": {"command": "one"},
    "empty": {"args": [ ], "env": {}, "command": "one"},
    "null": {"command": "one", "args": null, "env": null},
    "line": {"command": "npx -y 'a b'"},
    "remote": {"url": "https://example.com/#x"}
  }
}
""",
    "minified": '{"a":[{"b":"]}"}],"projects":{"/p":{"mcpServers":{"é":{"command":"x","args":["a","b"]}}}}}',
    "twice": '{"servers": {"a": {"command": "old"}, "a": {"command": "x", "command": "y"}}}',
    "opencode": '{"mcp": {"a": {"type": "local", "command": ["x"], "environment": {"A": "{env:A}"}}}}',
    "zed": '{"context_servers": {"a": {"command": {"path": "x", "args": ["y"]}}, "extension": {"settings": {}}}}',
    "settings": '{"mcp": {"servers": {"a": {"command": “x”}}}}',
    "toml tables": """model = "m" # mine
[mcp_servers."a.b"]
  command = 'x' # why
  args = [
    # first
    "a#b", # second
  ]
  env_vars = ["V", { name = "W" }]

[mcp_servers."a.b".env]
A = "1"

[mcp_servers.empty.env]
[mcp_servers.empty]
command = "x"

# the last
[mcp_servers.bare]
command = '''x'''""",
    "toml keys": """[mcp_servers]
a.command = "x"
a.env.A = "1"
b = { command = "x", env.A = "1" }
c = {command="x",args=[]}
d.command = "x"
d.env = { A = "1" }
""",
    "toml 1.1": """[mcp_servers]
a = {
  command = "x\\e", # why
  env = {
    A = "1", # last
  },
}
b = { command = "x", args = ["\\x41"], }
""",
    "toml inline": 'mcp_servers = { a.command = "x", b = { command = "y", args = ["z"] } }\n',
}
SAVINGS = {
    "plain": str.encode,
    "windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "mixed": lambda text: text.replace("\n", "\r\n", 4).encode(),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "cp1252": lambda text: text.replace("“", '"').replace("”", '"').encode("cp1252"),
}


def entries(path, data):
    return entries_in(path, parse_agent_file(path, data))


def adopt(path, data, hub=HUB):
    return revised(path, data, lambda entry: wrapped(entry, hub, inherits=path != TOML))


def undo(path, data, backup=b""):
    originals = {entry.path: entry for entry in entries(path, backup)}
    return revised(path, data, lambda entry: unwrapped(entry, originals.get(entry.path))).data


def outcome(hub=HUB, **written):
    return wrapped(AgentEntry(("mcpServers", "my server"), written), hub, inherits=True)


def convert(written, agent="cursor", project=None, **env):
    return converted(
        AgentEntry(("mcpServers", "a"), written), AgentFile(JSON, agent, project), {"HOME": "/h", **env}
    ).entry


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_adopting_wraps_once_and_undoing_gives_the_same_bytes(layout, saving):
    path, data = TOML if "toml" in layout else JSON, SAVINGS[saving](LAYOUTS[layout])
    for hub in (HUB, ELSEWHERE):
        adopted = adopt(path, data, hub).data
        pairs = [pair for pair in zip(entries(path, data), entries(path, adopted), strict=True) if pair[0].is_stdio]
        assert pairs
        for before, after in pairs:
            assert list(after.hub.command) == before.words and set(before.env) <= set(after.hub.env)
            assert after.env.get("MOORAGE_HOME") == (None if hub is HUB else hub.home)
        assert adopt(path, adopted, hub) == (adopted, [], [])
        assert undo(path, adopted, data) == data


def test_the_new_words_follow_the_layout():
    text = '{"servers": {"a": {\n\t"command": "x", // why\n\t"args": [\n\t\t"y"\n\t]\n}}}'
    assert adopt(JSON, text.encode()).data.decode() == (
        '{"servers": {"a": {\n\t"command": "moorage", // why\n\t"args": [\n'
        '\t\t"hub", "--name", "a", "--env=", "--", "x",\n\t\t"y"\n\t]\n}}}'
    )


def test_undoing_keeps_edits_even_after_the_agent_has_saved_the_file_its_own_way():
    data = b'{"mcpServers": {"a": {"command": "x"}, "b": {"command": "y", "args": []}}}'
    document = json.loads(adopt(JSON, data, ELSEWHERE).data) | {"theme": "dark"}
    document["mcpServers"]["a"]["args"].append("--new")
    document["mcpServers"]["a"]["env"]["NEW"] = "1"
    saved = json.dumps(document, indent=2, sort_keys=True).replace('"hub",', '"hub", // mine', 1)
    undone = undo(JSON, saved.encode(), data)
    servers = {"a": {"command": "x", "args": ["--new"], "env": {"NEW": "1"}}, "b": {"command": "y", "args": []}}
    assert parse_agent_file(JSON, undone) == {"mcpServers": servers, "theme": "dark"} and b"// mine" in undone


@pytest.mark.parametrize(
    ("written", "options"),
    [
        ({"env": {"B": "1", "A": "2", "UNSET": None}}, ["--env", "A,B"]),
        ({"env_vars": ["A", {"name": "B"}]}, ["--env", "A,B"]),
        ({"command": "docker", "args": ["run", "-e", "A", "-e", "B=1"]}, ["--env", "A"]),
        ({"command": "podman", "args": ["run", "--env=A", "-eB", "--env", "C", "--env-file", "D"]}, ["--env", "A,B,C"]),
        ({"command": "bash", "args": ["-c", "x $A ${B} $PWD"]}, ["--env", "A,B"]),
        ({"command": "sh", "args": ["-c", "x $my_token ${env:A} ${workspaceFolder} $1"]}, ["--env", "my_token"]),
        ({"args": ["${FILLED_BY_THE_AGENT}"]}, ["--env="]),
        ({"envFile": ".env"}, []),
    ],
)
def test_env_lists_what_the_entry_shows_the_server_to_need(written, options):
    args = outcome(**{"command": "x"} | written).launch["args"]
    assert args[: args.index("--")] == ["hub", "--name", "my-server", *options]


@pytest.mark.parametrize(
    ("written", "note"),
    [
        ({"command": "x", "type": "http", "url": "https://a"}, None),
        ({"command": "/bin/moorage", "args": ["mcp-server"]}, None),
        ({"command": "uvx", "args": ["moorage", "hub"]}, None),
        ({"command": "moorage", "args": ["hub", "--search"]}, None),
        ({"command": "x", "sandboxEnabled": True}, "sandbox"),
        ({"command": "x", "environment_id": "box"}, "another machine"),
        ({"command": "x", "remote": True}, "another machine"),
        ({"command": "cd /a && x"}, "for a shell"),
        ({"command": "x", "args": "y"}, "not a list"),
        ({"command": 5}, "no program"),
    ],
)
def test_some_entries_are_left_alone(written, note):
    launch, said = outcome(**written)
    assert launch is None and (note in said if note else said is None)


def test_names_in_other_scripts_stay_valid_and_apart():
    names = [AgentEntry(("mcpServers", each), {}).name for each in ("高德地图", "百度地图", "--", "- my.files")]
    assert len(set(names)) == 4 and all(re.fullmatch(r"\w[\w-]*", each, re.A) for each in names)


def test_adopting_again_follows_a_new_variable_and_a_moved_moorage():
    entry = {"command": "/gone/moorage", "args": ["hub", "--env=", "--", "x"], "env": {"A": "1"}}
    [after] = entries(JSON, adopt(JSON, json.dumps({"servers": {"a": entry}}).encode()).data)
    assert after.words == ["moorage", "hub", "--env", "A", "--", "x"]


def test_the_diff_has_no_secret():
    args = ["--token", "hunter22", "postgres://me:hunter33@db/x", "-p", "hunter44", "https://a/?k=hunter55"]
    entry = {"command": "x", "args": args, "env": {"DB_PASSWORD": "hunter44", "PLAIN": "hunter66"}}
    changes = adopt(JSON, json.dumps({"servers": {"a": entry}}).encode(), ELSEWHERE).changes
    shown = "\n".join(diff_lines(AgentFile(JSON), changes))
    assert "hunter" not in shown and '"--env", "DB_PASSWORD,PLAIN", "--", "x"' in shown and ELSEWHERE.home in shown


@pytest.mark.parametrize(("path", "data"), [(JSON, b'{\n"a": 1\n"b": 2}'), (TOML, b"a = 1\n\nb = \n")])
def test_a_broken_file_is_refused_with_its_line(path, data):
    with pytest.raises(ConfigError, match="line 3"):
        adopt(path, data)


def test_every_agents_files_are_found(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.platform", "linux")
    files = {
        "claude/.claude.json": "claude-code",
        "work/.mcp.json": "claude-code",
        ".config/Claude/claude_desktop_config.json": "claude-desktop",
        ".codex/config.toml": "codex",
        ".cursor/mcp.json": "cursor",
        ".config/Code/User/profiles/1/mcp.json": "vscode",
        ".gemini/settings.json": "gemini",
        ".qwen/settings.json": "qwen",
        "work/.qwen/settings.json": "qwen",
        ".config/zed/settings.json": "zed",
        ".config/opencode/config.json": "opencode",
        ".config/opencode/opencode.jsonc": "opencode",
    }
    for name in files:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    env = {"HOME": str(tmp_path), "CLAUDE_CONFIG_DIR": str(tmp_path / "claude")}
    found = chosen_files([], [], env, tmp_path / "work")
    assert {str(place.path.relative_to(tmp_path)): place.agent for place in found} == files
    assert [place.project for place in chosen_files(["Gemini CLI"], [], env, tmp_path)] == [None]
    with pytest.raises(InvalidInputError, match="Did you mean cursor"):
        chosen_files(["curser"], [], env, tmp_path)


def test_importing_translates_variables():
    env = {"A": "${A}", "B": "${env:B}", "C": "${input:c}", "D": "${NONE:-x}", "E": "~/e"}
    args = ["${workspaceFolder}/a", "${userHome}", "${PLACE}", "${D}"]
    assert convert({"command": "~/x", "args": args, "env": env, "disabled": True, "trust": True}, PLACE="/p") == {
        "command": "/h/x",
        "args": ["./a", "/h", "/p", "${D}"],
        "env": {"D": "x", "E": "/h/e"},
        "env_vars": ["A", "B", "C"],
        "enabled": False,
    }
    assert convert({"command": ["x"], "environment": {"A": "{env:A}"}}) == {"command": "x", "env_vars": ["A"]}
    gemini = {"command": "x", "env": {"A": "$A"}, "includeTools": ["t"], "cwd": "sub"}
    wanted = {"command": "x", "env_vars": ["A"], "cwd": "/p/sub", "enabled_tools": ["t"]}
    assert convert(gemini, "gemini", Path("/p")) == wanted
    remote = {"type": "http", "url": "https://a", "headers": {"Authorization": "Bearer ${T}", "X": "${env:X}"}}
    assert convert(remote) == {"url": "https://a", "bearer_token_env_var": "T", "env_http_headers": {"X": "X"}}


@pytest.mark.parametrize("agent", ["gemini", "qwen"])
def test_importing_reads_variables_and_tools_as_gemini_does(agent):
    env = {"my_token": "$my_token", "WHERE": "$my_place/a"}
    written = {"command": "x", "args": ["?$top=5", "$1"], "env": env, "includeTools": ["read(a)", "list"]}
    assert convert(written, agent, my_place="/p") == {
        "command": "x",
        "args": ["?$top=5", "$1"],
        "env": {"WHERE": "/p/a"},
        "env_vars": ["my_token"],
        "enabled_tools": ["read", "list"],
    }
    entry = convert({"command": "echo", "args": ["--key=$my_token"]}, agent)
    printed = subprocess.run([entry["command"], *entry["args"]], env={"my_token": "t"}, capture_output=True).stdout
    assert printed == b"--key=t\n" and entry["env_vars"] == ["my_token"]
    remote = {"httpUrl": "https://a", "url": "https://old", "headers": {"Authorization": "Bearer $gh"}}
    assert convert(remote, agent) == {"url": "https://a", "bearer_token_env_var": "gh"}


@pytest.mark.parametrize("key", ["includeTools", "tools", "enabled_tools"])
def test_importing_keeps_an_empty_list_of_tools(key):
    assert convert({"command": "x", key: []}, "gemini") == {"command": "x", "enabled_tools": []}


@pytest.mark.parametrize(
    ("agent", "login", "address"),
    [
        ("claude-code", {"clientId": "c", "callbackPort": 3118}, "http://localhost:3118/callback"),
        (None, {"clientId": "c", "callbackPort": 3118}, "http://localhost:3118/callback"),
        ("opencode", {"clientId": "c"}, "http://127.0.0.1:19876/mcp/oauth/callback"),
        ("opencode", {"client_id": "c", "callback_port": 9}, "http://127.0.0.1:9/mcp/oauth/callback"),
        (
            "opencode",
            {"clientId": "c", "callbackPort": 9, "redirectUri": "http://localhost:8/x"},
            "http://localhost:8/x",
        ),
        ("gemini", {"clientId": "c", "enabled": True}, "http://localhost/oauth/callback"),
        ("gemini", {"clientId": "c", "redirectUri": "http://localhost:7/back"}, "http://localhost:7/back"),
        ("qwen", {"clientId": "c"}, "http://localhost:7777/oauth/callback"),
        ("cursor", {"CLIENT_ID": "c"}, "http://localhost:8787/callback"),
        ("vscode", {"clientId": "c"}, "http://127.0.0.1:33418/"),
        ("claude-code", {"callbackPort": 3118}, None),
    ],
)
def test_an_imported_client_keeps_the_address_that_it_was_registered_with(agent, login, address):
    assert convert({"url": "https://a", "oauth": login}, agent)["oauth"].get("callback_url") == address


def test_importing_keeps_a_logins_scopes_and_secret_and_names_what_it_drops():
    login = {"scope": "read write", "clientSecret": "{env:SECRET}", "tokenUrl": "https://a/t"}
    source = AgentEntry(("mcp", "a"), {"type": "remote", "url": "https://a", "oauth": login})
    entry, notes = converted(source, AgentFile(JSON, "opencode"), {})
    assert entry == {"url": "https://a", "oauth": {"client_secret_env_var": "SECRET"}, "scopes": ["read", "write"]}
    assert notes == ["moorage has no use for its oauth.tokenUrl."]


def test_importing_leaves_a_secret_for_a_shell_to_fill_in():
    secret = 'a "b" $(c) `d`'
    args = ["-c", 'printf "%s|" "$INNER" "$@"', "-", "$x`'${API_KEY}", "${NO_TOKEN:-a }b}"]
    entry = convert({"command": "sh", "args": args, "env": {"INNER": "${API_KEY}"}}, API_KEY=secret)
    assert secret not in str(entry) and entry["env_vars"] == ["API_KEY", "NO_TOKEN"]
    env = {"API_KEY": secret, "PATH": "/usr/bin:/bin"}
    printed = subprocess.run([entry["command"], *entry["args"]], env=env, capture_output=True, text=True).stdout
    assert printed == f"{secret}|$x`'{secret}|a b}}|"


def test_importing_unwraps():
    data = b'[mcp_servers.a]\ncommand = "x"\nargs = ["${A}"]\nenv_vars = ["B"]\nenv.C = "1"\nrequired = true\n'
    [entry] = entries(TOML, adopt(TOML, data, ELSEWHERE).data)
    assert converted(entry, AgentFile(TOML), {}).entry == tomllib.loads(data.decode())["mcp_servers"]["a"]


@pytest.mark.parametrize(
    ("written", "reason"),
    [
        ({"command": "moorage", "args": ["hub"]}, "moorage itself"),
        ({"command": "x", "envFile": ".env"}, "envFile"),
        ({"command": "x", "args": ["${input:a}"]}, "only its agent"),
        ({"command": "x", "args": ["file://${workspaceFolder}/a"]}, "only an editor"),
        ({"url": "https://a/${API_KEY}"}, "secret or not set"),
    ],
)
def test_importing_says_what_it_cannot_copy(written, reason):
    with pytest.raises(ConfigError, match=reason):
        convert(written, API_KEY="hunter22")


@pytest.mark.parametrize("own", ["", "env_vars = []\n", 'env_vars = ["A", "no_proxy"]  # mine\n'])
def test_codex_is_told_to_pass_the_standard_variables_that_it_would_withhold(own):
    path, before = Path("config.toml"), f'[mcp_servers.a]\ncommand = "x"\n{own}'.encode()
    hub = HubCommand(("moorage",), standard=("PATH", "SSL_CERT_FILE", "HTTPS_PROXY", "PIP_INDEX_URL"))

    def entry_of(data):
        return entries_in(path, parse_agent_file(path, data))[0]

    def adopt(data):
        return revised(path, data, lambda entry: wrapped(entry, hub, inherits=False)).data

    after, named = adopt(before), entry_of(before).written.get("env_vars", [])
    assert entry_of(after).written["env_vars"] == ["HTTPS_PROXY", "PIP_INDEX_URL", *named]
    assert entry_of(after).hub.env == tuple(named) and adopt(after) == after
    assert revised(path, after, lambda entry: unwrapped(entry, entry_of(before))).data == before
