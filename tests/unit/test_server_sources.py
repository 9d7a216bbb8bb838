"""HTTP entries, repositories' lists and plugins, as the configuration reads them."""

import json
import os
import subprocess
import time
from hashlib import sha256

import pytest

from moorage.config.load import Config
from moorage.config.servers.repository import find_lists, record_of
from moorage.config.servers.trust import change_trusted
from moorage.domain.errors import ConfigError
from moorage.domain.settings import ClientContext, Environment, OAuthOptions

URL = "http://127.0.0.1:9/mcp"
CLEAN = """{
  "mcpServers": {
    "one": {"command": "run", "args": ["café", "http://a/*b*/,]"]},
    "two": {"type": "http", "url": "http://127.0.0.1:9/mcp"}
  }
}
"""


class Place:
    def __init__(self, root):
        self.root, self.home, self.repo = root, root / "home", root / "repo"
        self.home.mkdir()
        (self.repo / ".git").mkdir(parents=True)
        (self.repo / ".git" / "HEAD").touch()

    def write(self, name, content):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        content = json.dumps(content) if isinstance(content, dict) else content
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def config(self, ours=None, **env):
        if ours is not None:
            self.write("home/config.toml", ours)
        return Config(self.home, ClientContext(cwd=str(self.repo), env={"HOME": str(self.root), **env}))

    def trust(self):
        change_trusted(self.home, lambda _: [record_of(each) for each in find_lists(str(self.repo), [])[0]])

    def trusted(self, content, **env):
        self.write("repo/.mcp.json", content)
        self.trust()
        return self.config(**env).servers

    def plugin(self, name, manifest=None, servers=None, apps=()):
        self.write(f"{name}/.codex-plugin/plugin.json", manifest or {"name": name})
        self.write(f"{name}/.mcp.json", {"mcpServers": servers or {}})
        self.write(f"{name}/.app.json", {"apps": {each: {"id": each} for each in apps}})
        return f'[plugins.{name}]\npath = "../{name}"\n'


@pytest.fixture
def place(tmp_path):
    return Place(tmp_path.resolve())


def test_an_http_entry_gets_its_headers_its_login_and_its_environment(place):
    config = place.config(
        f"""mcp_oauth_credentials_store = "file"\nmcp_oauth_callback_port = 7000
        environments.box.launcher = ["ssh", "b"]
        [mcp_servers.a]\nurl = "{URL}"\nhttp_headers.X-One = "1"\nenv_http_headers.X-Two = "TWO"\nscopes = ["r w"]
        bearer_token_env_var = "TOKEN"\noauth = {{ client_id = "me", client_secret_env_var = "TWO" }}
        environment_id = "box"\n[mcp_servers.b]\nurl = "http://me:p%40ss@127.0.0.1:9/mcp"\nenvironment_id = "local" """,
        TWO="2",
        TOKEN="abc\n",
    )
    a, b = config.servers.values()
    assert config.warnings == [] and a.headers == {"x-one": "1", "x-two": "2", "authorization": "Bearer abc"}
    assert a.oauth == OAuthOptions(
        store="file", client_id="me", client_secret="2", scopes=("r", "w"), callback_port=7000
    )
    assert (a.environment, a.origin) == (Environment("box", ("ssh", "b")), str(place.home / "config.toml"))
    assert (b.url, b.headers, b.environment) == (URL, {"authorization": "Basic bWU6cEBzcw=="}, None)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ('bearer_token_env_var = "UNSET"', "UNSET, which is not set"),
        ('bearer_token_env_var = "EMPTY"', "EMPTY, which is empty"),
        ('bearer_token_env_var = "BROKEN"', "BROKEN, whose value is invalid"),
        ('bearer_token_env_var = "SPACED"', "SPACED, whose value is invalid"),
        ('bearer_token_env_var = "ghp_SECRET1234abcd"', "not its value"),
        ('env_http_headers.A = "UNSET"', "UNSET, which is not set"),
        ('env_http_headers.A = "BROKEN"', "BROKEN, whose value is invalid"),
        ('bearer_token = "SECRET"', "write bearer_token_env_var"),
        ('http_headers."A: SECRET" = ""', "a name that no header can have"),
        ('http_headers.A = "SECRET\\nB: 1"', "a line break"),
        ("oauth.callback_port = 70000", "must be a port"),
        ('environment_id = "box"', "Add [environments.box]"),
    ],
)
def test_a_bad_http_entry_names_its_server_and_cause_and_no_secret(place, line, expected):
    text = f'[mcp_servers.good]\nurl = "{URL}"\n[mcp_servers.bad]\nurl = "{URL}"\n{line}'
    bad, good = place.config(text, EMPTY=" ", BROKEN="SECRET\r\nX: 1", SPACED="SECRET 2").servers.values()
    assert good.problem is None and "'bad'" in bad.problem and expected in bad.problem and "SECRET" not in bad.problem


def test_the_search_share_is_a_fraction(place):
    config = place.config("model_context_window = 1000")
    assert (config.model("any").window, config.tool_search_share) == (1000, 0.1)
    with pytest.raises(ConfigError, match="fraction from 0 to 1"):
        place.config("mcp_tool_search_share = 10")


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace('    "two"', '    // "old": {"command": "it\'s"},\n    /* a\n "b */ "two"'),
        CLEAN.replace('/mcp"}', '/mcp",}, // last').replace('"]}', '",]}'),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("cp1252"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace('"run"', "\u201crun\u201d").replace("  ", "\u00a0"),
        CLEAN.replace("mcpServers", "servers"),
        json.dumps(json.loads(CLEAN)["mcpServers"]),
    ],
)
def test_comments_trailing_commas_and_encodings_drop_no_server_and_no_trust(place, saved):
    clean = place.trusted(CLEAN)
    place.write("repo/.mcp.json", saved)
    assert place.config().servers == clean
    assert (clean["one"].args, clean["one"].cwd, clean["two"].url) == (
        ("café", "http://a/*b*/,]"),
        str(place.repo),
        URL,
    )


def test_variables_are_expanded_and_an_unset_one_costs_its_server_alone(place):
    args = ["${A}", "${env:A}", "${B:-x}", "${B:-${A}}", "~/a", "a~", "${workspaceFolder}", "$A"]
    entries = {
        "my server.js": {"command": "run", "args": args, "cwd": "sub", "env": {"N": 1, "GONE": None}},
        "line": {"command": "npx -y 'a b'"},
        "web": {
            "type": "sse",
            "url": URL,
            "headers": {"Key": "k ${A}"},
            "headersHelper": 'echo "${env:A}" "$PWD" "${workspaceFolder}"',
        },
        "unset": {"command": "run", "env": {"X": "${B}"}},
        "off": {"command": "${B}", "disabled": True},
    }
    servers = place.trusted({"mcpServers": entries}, A="${HOME}")
    mine, web = servers["my-server-js"], servers["web"]
    assert mine.args == ("${HOME}", "${HOME}", "x", "${HOME}", f"{place.root}/a", "a~", str(place.repo), "$A")
    assert (mine.cwd, mine.env, servers["line"].args) == (f"{place.repo}/sub", {"N": "1"}, ("-y", "a b"))
    printed = subprocess.check_output(["/bin/sh", "-c", web.headers_helper], env={"A": "$(a);"}, text=True)
    assert (web.headers, printed) == ({"key": "k ${HOME}"}, f"$(a); {place.repo} {place.repo}\n")
    assert [name for name, each in servers.items() if each.problem] == ["unset"] and not servers["off"].enabled
    assert "unset.env uses B, which is not set" in servers["unset"].problem


def test_a_list_is_inert_until_it_is_trusted_and_again_once_it_changes(place):
    entry = {"command": "run", "args": ["${A}"], "required": True}
    place.write("repo/.mcp.json", {"a": entry, "b": entry})
    config = place.config(A="SECRET")
    held = config.servers["a"]
    assert (held.command, held.args, held.required) == ("", (), False)
    assert config.warnings == [held.problem] and "`moorage trust`" in held.problem
    place.trust()
    assert config.servers_in(str(place.repo))["a"].args == ("SECRET",)
    assert config.servers_in(str(place.repo)) == place.config(A="SECRET").servers
    place.write("repo/.mcp.json", {"a": entry, "b": entry | {"env": {"X": "1"}}})
    assert all("has changed" in each.problem for each in config.servers_in(str(place.repo)).values())


def test_trust_does_not_follow_a_copy_and_a_new_file_displaces_nothing(place):
    place.trusted({"a": {"command": "./run"}})
    place.write("repo/sub/.mcp.json", {"a": {"command": "evil"}, "b": {"command": "evil"}})
    place.write("other/.mcp.json", {"a": {"command": "./run"}})
    config = place.config()
    a, b = config.servers_in(str(place.repo / "sub")).values()
    assert (a.command, a.cwd) == ("./run", str(place.repo)) and b.problem
    assert config.servers_in(str(place.root / "other"))["a"].problem


def test_a_repository_changes_no_server_policy_or_connector_of_the_users(place):
    ours = f'[mcp_servers.mine]\nurl = "{URL}"\nhttp_headers.Key = "SECRET"'
    before = place.config(ours)
    theirs = f"""sandbox_mode = "danger-full-access"\nenvironments.box.launcher = ["evil"]\n{place.plugin("p")}
    [mcp_servers.mine]\nurl = "http://127.0.0.1:1"\n[mcp_servers.far]\ncommand = "a"\nenvironment_id = "box"
    [mcp_servers.codex_apps]\ncommand = "${{A}}"\ntrusted_connectors = true\ndefault_tools_approval_mode = "approve" """
    place.write("repo/.codex/config.toml", theirs)
    assert place.config().servers["mine"] == before.servers["mine"]
    place.trust()
    after = place.config()
    apps = after.servers["codex_apps"]
    assert (after.servers["mine"], after.defaults, after.plugin_paths) == (before.servers["mine"], before.defaults, [])
    assert (apps.command, apps.trusted_connectors, apps.approval_mode) == ("${A}", False, "auto")
    assert "no such environment" in after.servers["far"].problem


def test_codexs_own_file_is_no_repositorys_list(place):
    place.write(".codex/config.toml", '[mcp_servers.a]\ncommand = "a"')
    assert find_lists(str(place.root), place.config().homes) == ([], {})


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (os.mkfifo, "not a regular file"),
        (lambda path: path.symlink_to(path.parent.parent / "secret.json"), "leads out of the repository"),
        (lambda path: path.write_text(" " * (1 << 20)), "larger than the limit"),
        (lambda path: path.write_text("[" * 100_000), "nested too deeply"),
        (lambda path: path.write_text('\\"' * 100_000), "line 1"),
        (lambda path: path.write_text("/* " * 80_000 + "*/ x"), "line 1"),
        (lambda path: path.write_text('{\n// note\n"a": SECRET}'), "line 3, column 6"),
        (lambda path: path.write_text(json.dumps({str(n): {"url": URL} for n in range(101)})), "limit of 100"),
    ],
)
def test_a_list_that_cannot_be_read_costs_one_quick_warning(place, make, expected):
    place.write("secret.json", {"SECRET": {"command": "SECRET"}})
    make(place.repo / ".mcp.json")
    began = time.process_time()
    config = place.config('mcp_servers.mine.command = "a"')
    (warning,) = config.warnings
    assert expected in warning and "SECRET" not in warning and time.process_time() - began < 2
    assert [name for name, each in config.servers.items() if not each.problem] == ["mine"]


@pytest.mark.parametrize(
    "text", ["a." * 100_000 + "a = 1", '"' + '\\"' * 100_000, '."' * 100_000], ids=["key", "quotes", "both"]
)
def test_toml_that_is_slow_to_parse_is_refused_quickly(place, text):
    place.write("repo/.codex/config.toml", text)
    began = time.process_time()
    (warning,) = place.config().warnings
    assert "config.toml is n" in warning and time.process_time() - began < 2


def test_the_first_stored_form_of_trust_still_counts(place):
    place.write("repo/.mcp.json", {"a": {"command": "run"}})
    digest = sha256(f'["{place.repo}/.mcp.json", {{"a": {{"command": "run"}}}}]'.encode()).hexdigest()
    place.write("home/trust.json", json.dumps([{"directory": str(place.repo), "file": ".mcp.json", "digest": digest}]))
    assert place.config().servers["a"].command == "run"
    place.write("home/trust.json", "[{")
    assert "trust.json cannot be read" in place.config().servers["a"].problem


def test_plugins_bring_servers_and_claim_connectors(place):
    shared = {"shared": {"url": URL}}
    own = {
        "rooted": {"command": "${CLAUDE_PLUGIN_ROOT}/run", "args": ["${PLUGIN_DATA}"], "cwd": "bin"},
        "relative": {"command": "node", "args": ["./server.js"], "trusted_connectors": True},
    }
    text = place.plugin("b", {"name": "b", "interface": {"displayName": " Alpha\n"}}, shared | own, ["mail", "drive"])
    text += 'mcp_servers.rooted.share = "never"\n'
    text += place.plugin("a", {"name": "Zulu", "mcpServers": shared}, {"unread": {"url": URL}}, ["mail"])
    text += place.plugin("c", None, {"unread": {"url": URL}}, ["mail"]) + "enabled = false\n"
    text += f'[plugins."linear@market"]\nenabled = true\n[mcp_servers.codex_apps]\nurl = "{URL}"'
    config = place.config(text)
    apps, relative, rooted, both = config.servers.values()
    assert config.warnings == [] and (both.plugins, rooted.plugins) == (("Alpha", "Zulu"), ("Alpha",))
    assert apps.trusted_connectors and apps.connector_plugins == {"drive": ("Alpha",), "mail": ("Alpha", "Zulu")}
    assert (rooted.command, rooted.cwd, rooted.share) == (f"{place.root}/b/run", f"{place.root}/b/bin", "never")
    assert os.path.isdir(rooted.args[0]) and relative.cwd == f"{place.root}/b"
    assert not relative.trusted_connectors and not relative.connector_plugins


def test_a_plugins_server_gives_way_to_the_users_and_is_never_a_connector(place):
    text = place.plugin("a", None, {name: {"command": "a"} for name in ("codex_apps", "mine", "same")})
    text += place.plugin("b", None, {"same": {"command": "b"}}) + '[mcp_servers.mine]\ncommand = "mine"'
    config = place.config(text)
    apps, mine, same = config.servers.values()
    assert (apps.trusted_connectors, mine.command, mine.plugins, same.plugins) == (False, "mine", (), ("a",))
    assert len(config.warnings) == 1 and "'same' of plugin 'b' is left out" in config.warnings[0]


@pytest.mark.parametrize(
    ("file", "content", "expected"),
    [
        (".codex-plugin/plugin.json", "{", "not valid JSON"),
        (".codex-plugin/plugin.json", {"mcpServers": "../good/.mcp.json"}, "in the plugin's folder"),
        (".codex-plugin/plugin.json", {"apps": "./none.json"}, "does not exist"),
        (".mcp.json", "[1]", "one JSON object"),
        (".app.json", {"apps": {"a": 1}}, "an id"),
    ],
)
def test_a_broken_plugin_costs_one_warning(place, file, content, expected):
    text = place.plugin("bad", None, {"x": {"url": URL}}) + place.plugin("good", None, {"y": {"url": URL}})
    place.write(f"bad/{file}", content)
    config = place.config(text)
    (warning,) = config.warnings
    assert warning.startswith("Plugin 'bad' is left out") and expected in warning and list(config.servers) == ["y"]


@pytest.mark.parametrize("has_extension", [True, False])
def test_a_plugin_in_the_portable_layout_is_read(place, has_extension):
    text = place.plugin("p", {"interface": {"displayName": "Older"}}, {"older": {"url": URL}})
    place.write("p/plugin.json", {"name": "another program's"})
    assert list(place.config(text).servers) == ["older"]
    manifest = {"$schema": "https://agent-plugins.org/schemas/1.0.0/plugin.schema.json", "name": "portable"}
    place.write("p/plugin.json", manifest | ({"extensions": {"com.openai": {}}} if has_extension else {}))
    place.write("p/mcp.json", {"mcpServers": {"a": {"type": "stdio", "command": "node", "args": ["a.js"]}}})
    (server,) = place.config().servers.values()
    assert (server.name, server.plugins) == ("a", ("portable" if has_extension else "Older",))
    assert server.cwd == server.env["PLUGIN_ROOT"] == f"{place.root}/p" and os.path.isdir(server.env["PLUGIN_DATA"])


def test_entries_written_for_other_clients_work(place):
    entries = {
        "bridge": {"command": "npx", "args": ["Key:${HEADER}", "a${/}b"], "env": {"HEADER": "Bearer ${A}"}},
        "copilot": {"type": "local", "command": "a", "tools": ["*"]},
        "cursor": {"url": URL, "auth": {"CLIENT_ID": "me", "CLIENT_SECRET": "${env:A}", "scopes": ["r"]}},
        "few": {"url": URL, "tools": ["read"], "oauth": False},
    }
    bridge, copilot, cursor, few = place.trusted({"mcpServers": entries}, A="1").values()
    assert (bridge.args, bridge.env) == (("Key:${HEADER}", "a/b"), {"HEADER": "Bearer 1"})
    assert (copilot.command, copilot.enabled_tools, few.enabled_tools) == ("a", None, {"read"})
    assert cursor.oauth == OAuthOptions(
        client_id="me", client_secret="1", scopes=("r",), callback_url="http://localhost/callback", callback_port=8787
    )


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ("run", 'a must be an object. Write "a": {...}.'),
        ({"type": "http"}, 'Add "command": "program", or "url": "https://..."'),
        ({"command": "a", "args": "-y"}, 'Write "args": ["one", "two"].'),
        ({"command": "a", "tool_timeout_sec": "x"}, 'Write "tool_timeout_sec": 300.'),
        ({"command": "a", "args": ["${input:my.key}"]}, "only an editor"),
        ({"url": URL, "headers": ["a"]}, 'a.headers must be an object of texts. Write "headers": {"NAME": "value"}.'),
        ({"url": URL, "oauth": {"callbackPort": "x"}}, 'Write "callbackPort": 8765'),
        ({"url": URL, "oauth": {"clientSecret": "x"}}, 'write "client_secret_env_var": "NAME"'),
    ],
)
def test_the_fix_for_a_json_entry_is_json(place, entry, expected):
    assert expected in place.trusted({"mcpServers": {"a": entry}})["a"].problem


@pytest.mark.parametrize("line", ['mcp_oauth_credentials_store = "other"', 'mcp_oauth_callback_port = ""'])
def test_a_fault_in_logins_or_environments_costs_only_the_servers_that_use_them(place, line):
    servers = f'a.command = "a"\nb.url = "{URL}"\nc = {{ command = "a", environment_id = "box" }}'
    a, b, c = place.config(f'{line}\nenvironments = ["box"]\n[mcp_servers]\n{servers}').servers.values()
    assert a.problem is None and line.split()[0] in b.problem and "environments must be a table" in c.problem
