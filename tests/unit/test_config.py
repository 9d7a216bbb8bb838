import os

import pytest

from moorage.config.layers import parse_override
from moorage.config.load import Config
from moorage.config.project_docs import read_project_docs
from moorage.domain.errors import ConfigError
from moorage.domain.settings import ClientContext

CLEAN = 'model = "café"\n\n[mcp_servers.one]\ncommand = "run"\nargs = ["a b", "1"]\n'


@pytest.fixture
def load(tmp_path):
    def load(ours=None, codex=None, *overrides, profile=None):
        for name, content in (("moorage", ours), (".codex", codex)):
            (tmp_path / name).mkdir(exist_ok=True)
            if content is not None:
                (tmp_path / name / "config.toml").write_bytes(content.encode() if isinstance(content, str) else content)
        parsed = tuple(map(parse_override, overrides))
        client = ClientContext(cwd="/", env={"HOME": str(tmp_path)}, profile=profile, overrides=parsed)
        return Config(tmp_path / "moorage", client)

    return load


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("utf-16-be"),
        CLEAN.encode("utf-32"),
        CLEAN.encode("cp1252"),
        CLEAN.replace("\n", "\r\n") + "\x1a",
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(" = ", "\u00a0=\u00a0"),
        CLEAN.replace('"run"', "\u201crun\u201d"),
        "# it's mine\n" + CLEAN.replace('"run"', "\u2018run\u2019") + "# that's all\n",
        CLEAN.replace('"1"', "1"),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(load, saved):
    config = load(saved)
    assert (config.defaults, config.servers, config.warnings) == (load(CLEAN).defaults, load(CLEAN).servers, [])
    assert config.defaults.model == "café"


def test_layers_merge_key_by_key(load):
    codex = 'model = "codex"\nsandbox_mode = "read-only"\n[mcp_servers.a]\ncommand = "a"\nenv = {X = "1", Y = "1"}'
    config = load(
        'model = "ours"\n[mcp_servers.a.env]\nY = "2"', codex, "mcp_servers.a.args=['z']", 'mcp_servers."a".cwd=/x'
    )
    assert (config.defaults.model, config.defaults.sandbox.mode) == ("ours", "read-only")
    server = config.servers["a"]
    assert (server.command, server.env, server.args, server.cwd) == ("a", {"X": "1", "Y": "2"}, ("z",), "/x")


def test_our_file_can_replace_an_http_server_of_codexs(load):
    server = load('[mcp_servers.a]\ncommand = "a"', '[mcp_servers.a]\nurl = "http://127.0.0.1:9"').servers["a"]
    assert (server.command, server.problem) == ("a", None)


def test_profiles_as_tables_and_as_files(load, tmp_path):
    ours = 'model = "plain"\nprofile = "a"\n[profiles.a]\nmodel = "a"\n[profiles.b]\nmodel = "b"'
    assert [load(ours, profile=name).defaults.model for name in (None, "b")] == ["a", "b"]
    assert load(ours, None, "model=flag", profile="b").defaults.model == "flag"
    (tmp_path / ".codex" / "c.config.toml").write_text('model = "c"')
    assert load(ours, profile="c").defaults.model == "c"
    with pytest.raises(ConfigError, match="no profile 'd'"):
        load(ours, profile="d")


def test_codexs_other_keys_are_ignored_in_silence(load):
    codex = """personality = "none"\nreview_model = "x"\nnotify = ["a"]\napprovals_reviewer = "user"
    approval_policy = { granular = { rules = true } }\n[tui]\ntheme = 1\n[features]\napps = false\n[projects."/a"]
    [mcp_servers.a]\ncommand = "a"\nstartup_timeout_ms = 1500\nenv_vars = ["A", { name = "B" }]\ntools.x.y = 1"""
    config = load(None, codex)
    assert config.warnings == [] and config.defaults.approval == "on-request"
    assert (config.servers["a"].startup_timeout_sec, config.servers["a"].env_vars) == (1.5, ("A", "B"))


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("modle = 1", "`model`"),
        ("approval-policy = 1", "`approval_policy`"),
        ("[mcpServers.a]", "`mcp_servers`"),
        ("[features]\nmcp_conection_sharing = false", "`mcp_connection_sharing`"),
        ('[mcp_servers.a]\ncommand = "a"\ntool_timeout = 1', "`tool_timeout_sec`"),
        ('[mcp_servers.a]\ncommand = "a"\nmodel = "m"', "top of the file"),
        ('[model_providers.a]\nbaseurl = "x"', "`base_url`"),
    ],
)
def test_a_likely_typo_gets_a_warning_with_the_nearest_key(load, tmp_path, text, advice):
    (warning,) = load(text).warnings
    assert warning.startswith(str(tmp_path / "moorage" / "config.toml")) and advice in warning


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ("bad = 1", "mcp_servers.bad must be a table"),
        ("bad = {}", "mcp_servers.bad.command is missing"),
        ('bad = {command = ["a", "b"]}', "bad.command is a list"),
        ('bad = {command = "a", url = "b"}', "Keep one of the two"),
        ('bad = {command = "a", env = ["SECRET=1"]}', "bad.env must be a table"),
        ('bad = {command = "a", env = {"A=B" = "SECRET"}}', "bad.env has a name"),
        ('bad = {command = "a", env = {CODEX_MCP_PROTOCOL_VERSION = "1"}}', "Use one of: 2026-07-28"),
        ('bad = {command = "a", args = ["\\u0000"]}', "bad.args must be a list"),
        ('bad = {command = "a", tool_timeout_sec = -1}', "Write tool_timeout_sec = 300"),
        ('bad = {command = "a", startup_timeout_sec = nan}', "must be a number"),
        ('bad = {command = "a", share = "nver"}', 'Did you mean "never"'),
        ('bad = {command = "a", enabled = "no"}', "true or false"),
        ('"bad name" = {command = "a"}', "Rename it, say to bad-name"),
        ('"bad\\n" = {command = "a"}', "Rename it"),
    ],
)
def test_a_bad_entry_disables_that_server_alone(load, tmp_path, entry, expected):
    config = load('[mcp_servers.good]\ncommand = "a"', f"[mcp_servers]\n{entry}")
    bad, good = config.servers.values()
    assert good.problem is None and config.warnings == [bad.problem]
    assert str(tmp_path / ".codex" / "config.toml") in bad.problem
    assert expected in bad.problem and "SECRET" not in bad.problem


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a = 1\nmodel = SECRET", r"line 2.*in \"quotes\""),
        ('cwd = "C:\\Users"', "single quotes"),
        ('{"mcpServers": {}}', "looks like JSON"),
        ("a = " + "[" * 10_000, "nested too deeply"),
        ("#" * (5 << 20), "larger than the limit"),
    ],
    ids=["bare word", "backslash", "JSON", "deep", "large"],
)
def test_a_broken_file_never_changes_the_provider_or_loosens_a_policy(load, text, expected):
    spared = load('model_provider = "mine"', text)
    assert len(spared.warnings) == 1 and spared.defaults.sandbox.mode == "read-only"
    with pytest.raises(ConfigError, match=r"\.codex/config\.toml"):
        load("", text)
    with pytest.raises(ConfigError, match=rf"moorage/config\.toml.*{expected}") as raised:
        load(text)
    assert "SECRET" not in str(raised.value)


def test_only_the_provider_in_use_has_to_be_valid(load):
    config = load('[model_providers.good]\nbase_url = "http://127.0.0.1:9/v1/"\n[model_providers.bad]\nbase_url = "x"')
    assert config.provider("good").base_url == "http://127.0.0.1:9/v1"
    with pytest.raises(ConfigError, match=r"model_providers\.bad\.base_url must be an address"):
        config.provider("bad")
    with pytest.raises(ConfigError, match='Did you mean "good"'):
        config.provider("god")


def test_a_long_project_doc_is_cut_with_a_warning_and_a_pipe_is_passed_over(tmp_path):
    os.mkfifo(tmp_path / "AGENTS.md")
    (tmp_path / "CLAUDE.md").write_text("é" * 1000)
    docs, warnings = read_project_docs([], tmp_path, 11)
    assert [doc.text for doc in docs] == ["é" * 5] and "project_doc_max_bytes" in warnings[0]
