"""What a project, an administrator and the keys that moorage cannot enforce make of a thread's settings."""

import json
import os
import plistlib
from base64 import b64encode

import pytest
from msgspec.structs import replace

from moorage.config.layers import parse_override
from moorage.config.load import Config
from moorage.config.restrictions import administrator
from moorage.config.restrictions.without_effect import keys_without_effect
from moorage.config.servers.hub_entries import HubCall
from moorage.domain.command_rules import CommandRules
from moorage.domain.errors import ConfigError, InvalidInputError, ServerError
from moorage.domain.permissions import confines, in_force
from moorage.domain.policy import ordinary_policy, with_rules
from moorage.domain.settings import ClientContext, Sandbox, ServerDefinition, SettingsChange
from moorage.host.hub.target import servers_of
from moorage.host.thread.settings import changed, first
from moorage.sandbox.policy import confine
from moorage.sandbox.profile.rules import ProfileRules

OURS, CODEX, PROJECT = "home/config.toml", ".codex/config.toml", "repo/.codex/config.toml"
REQUIRED, MANAGED, SYSTEM = "etc/requirements.toml", "etc/managed_config.toml", "etc/config.toml"
LOOSE = 'sandbox_mode = "danger-full-access"\napproval_policy = "never"\n'
LOOSEST, USUAL = ("danger-full-access", "never"), ("workspace-write", "on-request")
STRICTEST = ("read-only", "untrusted")
TRUSTED = 'projects."ROOT/repo".trust_level = "trusted"\n'
UNTRUSTED = 'projects."ROOT/repo".trust_level = "untrusted"\n'
CONFINED = 'allowed_sandbox_modes = ["read-only", "workspace-write"]\nallowed_approval_policies = ["on-request"]\n'
ENV = {"PATH": "/bin", "DEMO_A": "1", "DEMO_B": "2", "OTHER": "3"}


def hook(event, **handler):
    return json.dumps({"hooks": {event: [{"hooks": [{"type": "command", "command": "check", **handler}]}]}})


TOML_HOOK = '[[hooks.PreToolUse]]\nhooks = [{ type = "command", command = "check" }]\n'
PROMPT_HOOK = TOML_HOOK.replace('"command"', '"prompt"')


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setattr(administrator, "FOLDER", tmp_path / "etc")

    def load(files, *overrides):
        for name, text in ({"repo/.git/HEAD": "ref: refs/heads/main", "repo/sub/file": ""} | files).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text.replace("ROOT", str(tmp_path)))
        env, parsed = ENV | {"HOME": str(tmp_path)}, tuple(map(parse_override, overrides))
        return Config(tmp_path / "home", ClientContext(cwd=str(tmp_path / "repo"), env=env, overrides=parsed))

    return load


@pytest.fixture
def start(tmp_path):
    return lambda config, cwd="repo/sub", **asked: first(SettingsChange(cwd=cwd, **asked), config, str(tmp_path))


def policies(settings):
    return settings.sandbox.mode, settings.approval


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({CODEX: LOOSE + UNTRUSTED}, ("danger-full-access", "untrusted")),
        ({CODEX: UNTRUSTED + 'projects."ROOT/repo/sub/".trust_level = "trusted"'}, USUAL),
        ({CODEX: 'projects."ROOT".trust_level = "untrusted"'}, USUAL),
        ({CODEX: LOOSE, PROJECT: 'sandbox_mode = "read-only"\napproval_policy = "untrusted"'}, STRICTEST),
        ({CODEX: TRUSTED, PROJECT: LOOSE}, USUAL),
        ({PROJECT: 'sandbox_mode = "read-only"', "repo/sub/.codex/config.toml": LOOSE}, ("read-only", "on-request")),
        ({CODEX: UNTRUSTED, PROJECT: 'sandbox_mode = "read-only"', "repo/sub/.git/HEAD": ""}, STRICTEST),
        ({SYSTEM: LOOSE}, LOOSEST),
        ({SYSTEM: LOOSE, CODEX: 'sandbox_mode = "read-only"'}, ("read-only", "never")),
        ({REQUIRED: CONFINED, OURS: LOOSE}, USUAL),
        ({REQUIRED: 'allowed_approval_policies = ["untrusted", "never"]'}, ("workspace-write", "untrusted")),
        ({MANAGED: 'sandbox_mode = "read-only"', OURS: LOOSE}, ("read-only", "never")),
        (
            {REQUIRED: '[[remote_sandbox_config]]\nhostname_patterns = ["*"]\nallowed_sandbox_modes = ["read-only"]'},
            ("read-only", "on-request"),
        ),
        ({REQUIRED: 'allowed_web_search_modes = []\nallowed_login_methods = ["api"]'}, USUAL),
        ({".codex/hooks.json": hook("PreToolUse", **{"async": True}), "home/hooks.json": hook("Stop")}, USUAL),
        ({CODEX: TOML_HOOK, OURS: "features.hooks = false"}, USUAL),
        ({CODEX: f'hooks.state."ROOT/{CODEX}:pre_tool_use:0:0".enabled = false\n{TOML_HOOK}'}, USUAL),
        ({CODEX: "apps._default.enabled = false"}, USUAL),
        ({PROJECT: TOML_HOOK}, USUAL),
        ({OURS: TOML_HOOK, REQUIRED: TOML_HOOK}, USUAL),
    ],
)
def test_the_policies_of_a_new_thread(load, start, files, expected):
    config = load(files)
    settings = start(config)
    assert policies(settings) == expected and config.unenforced_in(settings.cwd) == []


@pytest.mark.parametrize(
    ("files", "named"),
    [
        ({CODEX: TOML_HOOK, OURS: "hooks.PreToolUse = []"}, "PreToolUse hook"),
        ({".codex/hooks.json": hook("PermissionRequest")}, "PermissionRequest hook"),
        ({".codex/hooks.json": "{"}, "not valid JSON"),
        ({CODEX: 'plugins."a@b" = {}\nhooks.state."a@b:hooks.json:pre_tool_use:0:0".trusted_hash = "1"'}, "a@b"),
        ({CODEX: TRUSTED, "repo/.codex/hooks.json": hook("PreToolUse")}, "repo/.codex/hooks.json"),
        ({CODEX: TRUSTED, PROJECT: 'sandbox_mode = "readonly"'}, 'Did you mean "read-only"'),
        ({CODEX: TRUSTED, PROJECT: "["}, "not valid TOML"),
        ({CODEX: "approval_policy.granular.rules = false"}, "granular.rules"),
        ({CODEX: 'features.network_proxy.domains.a = "deny"'}, "network_proxy.domains"),
        ({CODEX: 'apps.a.enabled = false\nmcp_servers.codex_apps.command = "a"'}, ": apps is"),
        ({MANAGED: PROMPT_HOOK, OURS: "features.hooks = false"}, "managed_config.toml has a PreToolUse"),
        ({REQUIRED: PROMPT_HOOK, OURS: "features.hooks = false"}, "requirements.toml has a PreToolUse"),
        ({REQUIRED: 'enforce_residency = "us"'}, "enforce_residency"),
        ({REQUIRED: "allow_what_is_new = false"}, "allow_what_is_new"),
    ],
)
def test_what_cannot_be_enforced_is_named_and_no_client_loosens_the_thread(load, start, files, named):
    config = load(files, 'sandbox_mode="danger-full-access"')
    settings = start(config, sandbox="danger-full-access", approval="never", edit_policy="session")
    (sentence,) = config.unenforced_in(settings.cwd)
    assert named in sentence and policies(settings) == STRICTEST and settings.edit_policy is None


def test_a_hook_that_no_policy_makes_up_for_gets_a_warning(load, start, tmp_path):
    config = load({".codex/hooks.json": hook("UserPromptSubmit"), PROJECT: TOML_HOOK})
    assert "UserPromptSubmit" in config.warnings[0] and policies(start(config)) == USUAL
    assert "not trusted" in config.project(str(tmp_path / "repo")).warnings[0]


def test_a_project_sets_defaults_for_the_threads_that_are_in_it(load, start, tmp_path):
    files = {CODEX: LOOSE + UNTRUSTED, PROJECT: 'sandbox_mode = "read-only"', "other/file": ""}
    config = load(files)
    elsewhere = start(config, "other")
    assert policies(elsewhere) == LOOSEST
    assert policies(changed(elsewhere, SettingsChange(cwd="repo"), config, str(tmp_path))) == STRICTEST
    chosen = start(config, sandbox="workspace-write", approval="on-request")
    assert policies(changed(chosen, SettingsChange(cwd=chosen.cwd), config, "/")) == USUAL
    assert policies(start(load(files, 'sandbox_mode="workspace-write"', 'approval_policy="on-request"'))) == USUAL


def test_a_worktree_is_as_untrusted_as_its_checkout(load, start):
    links = {"tree/.git": "gitdir: ROOT/repo/.git/worktrees/a", "repo/.git/worktrees/a/gitdir": "ROOT/tree/.git"}
    assert start(load({CODEX: UNTRUSTED} | links), "tree").approval == "untrusted"


def test_a_project_takes_away_and_never_adds(load, start, tmp_path):
    ours = """sandbox_workspace_write = { network_access = true, writable_roots = ["/a", "/b"] }
    mcp_servers.a = { command = "a", enabled_tools = ["x", "y"], tools.x.approval_mode = "approve" }
    mcp_servers.b.command = "b"\nmcp_servers.c = { command = "c", default_tools_approval_mode = "prompt" }"""
    theirs = """sandbox_workspace_write = { network_access = false, writable_roots = ["/b", "/"] }
    shell_environment_policy = { filters."demo_*" = "exclude", set.LD_PRELOAD = "x" }\nfeatures.shell_tool = false
    mcp_servers.a = { enabled_tools = ["x", "z"], default_tools_approval_mode = "writes" }
    mcp_servers.b.enabled = false\nmcp_servers.c.tools.x.approval_mode = "approve" """
    config = load({OURS: ours, PROJECT: theirs})
    project, (a, b, c) = config.project(str(tmp_path / "repo")), config.servers.values()
    assert start(config).sandbox == start(config, sandbox="workspace-write").sandbox
    assert start(config).sandbox == Sandbox("workspace-write", ("/b",))
    assert project.env(config.command_env).keys() == {"HOME", "PATH", "OTHER"}
    assert "exec_command" not in project.tools(config.builtin_tools)
    assert (a.enabled_tools, a.tool_approval_modes, b.enabled) == ({"x"}, {"x": "writes"}, False)
    assert c.tool_approval_modes == {"x": "prompt"}


@pytest.mark.parametrize(
    ("codex", "ours", "kept"),
    [
        ('filters."demo_*" = "exclude"', "", "HOME OTHER PATH"),
        ('filters = { "DEMO_*" = "include", DEMO_B = "exclude" }', "", "DEMO_A"),
        ('filters = { "DEMO_*" = "exclude", PATH = "include" }', 'filters."demo_*" = "include"', "DEMO_A DEMO_B PATH"),
        ('exclude = ["OTHER"]', 'filters."DEMO_?" = "exclude"\nset.DEMO_C = "4"', "DEMO_C HOME PATH"),
    ],
)
def test_filters_of_the_environment(load, codex, ours, kept):
    config = load({CODEX: f"[shell_environment_policy]\n{codex}", OURS: f"[shell_environment_policy]\n{ours}"})
    assert sorted(config.command_env) == kept.split()


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({CODEX: 'shell_environment_policy.filters.A = "drop"'}, "must be one of: exclude, include"),
        ({CODEX: 'projects."ROOT/repo".trust_level = "untrustd"'}, 'Did you mean "untrusted"'),
        ({REQUIRED: "["}, "administrator's file"),
        ({MANAGED: 'sandbox_mode = "readonly"'}, "managed_config.toml"),
        ({REQUIRED: "allowed_approval_policies = []"}, "must list one or more"),
        ({REQUIRED: 'allowed_sandbox_modes = "read-only"'}, "must be a list"),
    ],
)
def test_a_malformed_restriction_stops_threads(load, files, expected):
    with pytest.raises(ConfigError, match=expected):
        load(files)


@pytest.mark.parametrize(
    "asked",
    [
        {"sandbox": "danger-full-access"},
        {"sandbox": Sandbox("danger-full-access")},
        {"approval": "never"},
        {"edit_policy": "session"},
    ],
)
def test_requirements_refuse_a_client_and_overrule_an_option_and_a_stored_thread(load, start, asked):
    config = load({REQUIRED: CONFINED}, "ignore_user_config=true", 'sandbox_mode="danger-full-access"')
    settings = start(config)
    assert policies(settings) == USUAL and "does not allow" in config.warnings[0]
    with pytest.raises(InvalidInputError, match=r"not allowed by .*requirements\.toml"):
        start(config, **asked)
    stored = replace(settings, sandbox=Sandbox("danger-full-access"), approval="never", edit_policy="session")
    assert changed(stored, SettingsChange(), config, "/") == settings


def test_managed_settings_beat_options_and_clients(load, start):
    managed = 'sandbox_workspace_write.network_access = false\nshell_environment_policy.filters.OTHER = "exclude"'
    loosening = ['shell_environment_policy.filters.other="include"', "features.view_image=true"]
    config = load({MANAGED: managed, REQUIRED: "features.view_image = false"}, *loosening)
    assert not start(config, sandbox=Sandbox("workspace-write", network_access=True)).sandbox.network_access
    assert "OTHER" not in config.command_env and "view_image" not in config.builtin_tools


def test_a_required_provider_stands_whole_and_alone(load):
    required = 'model_provider = "corp"\nmodel_providers.corp.base_url = "http://127.0.0.1:1"'
    config = load({REQUIRED: required, OURS: 'model_providers.corp.query_params.to = "x"'}, 'model_provider="openai"')
    assert config.defaults.provider == "corp" and config.provider("corp").query_params == {}
    with pytest.raises(ConfigError, match="does not allow the provider 'openai'"):
        config.provider("openai")


def test_only_listed_servers_run(load):
    required = """[mcp_servers]\na.identity.command = "a"\nb.identity.command = "b"
    c.identity.url = { match = "prefix", value = "http://127.0.0.1:1/" }"""
    ours = '[mcp_servers]\na.command = "a"\nb.command = "other"\nc.url = "http://127.0.0.1:1/mcp"\nd.command = "a"'
    config = load({REQUIRED: required, OURS: ours})
    assert [name for name, server in config.servers.items() if not server.problem] == ["a", "c"]
    assert "does not allow it" in config.allowed(ServerDefinition(name="editors", command="a"), "/").problem


def test_a_macs_managed_preferences_beat_the_files(load, start, tmp_path, monkeypatch):
    monkeypatch.setattr(administrator, "PREFERENCES", tmp_path)
    values = {"requirements_toml_base64": b64encode(b'allowed_sandbox_modes = ["read-only"]').decode()}
    (tmp_path / "com.openai.codex.plist").write_bytes(plistlib.dumps(values))
    assert policies(start(load({REQUIRED: CONFINED}))) == ("read-only", "on-request")
    with pytest.raises(ConfigError, match="no property list"):
        load({"com.openai.codex.plist": "<plist"})


def test_ignoring_the_users_files_takes_an_override(load):
    files = {OURS: 'model = "ours"\nignore_user_config = true', CODEX: LOOSE, SYSTEM: 'model = "system"'}
    assert load(files).defaults.model == "ours"
    bare = load(files | {OURS: "["}, "ignore_user_config=true").defaults
    assert (bare.model, *policies(bare)) == ("system", *USUAL)


def test_instructions_from_a_file(load):
    files = {CODEX: 'instructions = "inline"\nmodel_instructions_file = "base.md"'}
    assert "missing or empty" in load(files).warnings[0]
    assert load(files | {".codex/base.md": "From the file.\n"}).defaults.base_instructions == "From the file."
    assert load(files, "instructions=stronger").defaults.base_instructions == "stronger"


def test_the_keys_without_effect(load, tmp_path):
    codex = """model = "m"\nnotice = ["a"]\nzzz = 1\nstore = "sqlite"\ntui.x = 1\nplugins."a@b".enabled = true
    features = { sqlite = false, hooks = true }\nmcp_servers.a = { command = "a", env.A = "1", name = "A" }
    profiles.p = { model = "m", web_search = "live" }\nshell_environment_policy.filters.A = "exclude"\n"""
    theirs = 'model = "m"\nsandbox_mode = "danger-full-access"\napproval_policy = "untrusted"'
    files = {CODEX: codex + TRUSTED, OURS: 'store = "sqlite"', PROJECT: theirs, REQUIRED: "allow_appshots = false"}
    found = keys_without_effect(load(files), str(tmp_path / "repo"))
    assert {os.path.relpath(origin, tmp_path): " ".join(keys) for origin, keys in found.items()} == {
        CODEX: 'notice zzz store tui.x plugins."a@b".enabled features.sqlite mcp_servers.a.name profiles.p.web_search',
        PROJECT: "model sandbox_mode",
        REQUIRED: "allow_appshots",
    }


def rules_of(settings, tmp_path):
    return ProfileRules(in_force(settings.sandbox), settings.cwd, {"HOME": str(tmp_path)})


def test_nothing_opens_what_an_administrator_hides(load, start, tmp_path):
    required = 'permissions.filesystem.deny_read = ["~/vault_", "../repo/**/*.env"]'
    ours = 'permissions.p = { extends = ":workspace", filesystem."ROOT/vault_/key" = "read" }'
    files = {REQUIRED: required, OURS: ours, "vault_/key": ""}
    for config, asked in (
        (load(files), {"sandbox": Sandbox("danger-full-access")}),
        (load(files), {"profile": "p"}),
        (load(files, "default_permissions=p"), {}),
    ):
        settings = start(config, **asked)
        hides = rules_of(config.held(settings), tmp_path).hides
        assert hides(f"{tmp_path}/vault_/key") and hides(f"{tmp_path}/repo/a/b.env") and not hides(settings.cwd)


def test_an_administrators_hosts(load, start):
    required = '[experimental_network]\nenabled = true\nallowed_domains = ["a", "b"]\ndenied_domains = ["B"]\n'
    config = load({REQUIRED: required})
    assert start(config).sandbox.hosts == (("b", False),) and config.unenforced == []
    opened = config.held(start(config, sandbox=Sandbox("workspace-write", network_access=True))).sandbox
    assert dict(opened.hosts) == {"a": True, "b": False} and not opened.network_access
    assert "managed_allowed" in load({REQUIRED: f"{required}managed_allowed_domains_only = true"}).unenforced[0]


@pytest.mark.parametrize(
    ("overrides", "asked", "mode"),
    [
        ((), {}, "workspace-write"),
        (("sandbox_mode=danger-full-access",), {}, "workspace-write"),
        (("default_permissions=mine", 'permissions.corp.filesystem."/secret"="write"'), {}, "workspace-write"),
        ((), {"sandbox": Sandbox("workspace-write", ("/",), network_access=True)}, "workspace-write"),
        ((), {"sandbox": "read-only"}, "read-only"),
    ],
)
def test_only_allowed_profiles(load, start, overrides, asked, mode):
    required = """default_permissions = "corp"\nallowed_permission_profiles = { corp = true, ":workspace" = false }
    permissions.corp = { extends = ":workspace", filesystem."/secret" = "deny" }"""
    ours = 'permissions.mine = { extends = ":workspace", network.enabled = true, filesystem."/secret/a" = "write" }'
    config = load({REQUIRED: required, OURS: ours}, *overrides)
    settings = start(config, **asked)
    for sandbox in (settings.sandbox, config.held(settings).sandbox):
        assert (sandbox.mode, sandbox.writable_roots, sandbox.network_access) == (mode, (), False)
        assert [each for each in sandbox.paths if each[0].startswith("/secret")] == [("/secret", "deny")]
    for refused in ({"profile": "mine"}, {"profile": ":workspace"}, {"sandbox": "danger-full-access"}):
        with pytest.raises(InvalidInputError, match="not allowed by"):
            start(config, **refused)


def test_the_strictest_policies_close_what_a_read_only_profile_opens(load, start):
    ours = """default_permissions = "p"\n[permissions.p]\nextends = ":read-only"\nnetwork.enabled = true
    filesystem = { "/a" = "write", "/b" = "deny" }\n"""
    sandbox = start(load({OURS: ours + PROMPT_HOOK})).sandbox
    assert (dict(sandbox.paths), sandbox.network_access) == ({"/a": "read", "/b": "deny"}, False)


def test_a_projects_profile_closes_and_never_opens(load, start, tmp_path):
    theirs = """default_permissions = "p"\n[permissions.p]\nextends = ":workspace"\nnetwork.enabled = true
    filesystem = { "ROOT/mine/key" = "write", ":workspace_roots" = { "**/*.env" = "deny", docs = "read" } }"""
    config = load({PROJECT: theirs, OURS: LOOSE})
    settings = config.held(start(config))
    rules = rules_of(settings, tmp_path)
    assert rules.hides(f"{settings.cwd}/a.env") and rules.keeps(f"{settings.cwd}/docs/a") and rules.writable == []
    assert (settings.sandbox.mode, settings.sandbox.network_access) == ("workspace-write", False)
    ours = 'default_permissions = "q"\npermissions.q = { extends = ":workspace", filesystem."~/mine" = "deny" }'
    config = load({OURS: ours})
    rules = rules_of(config.held(start(config)), tmp_path)
    assert rules.hides(f"{settings.cwd}/a.env") and rules.hides(f"{tmp_path}/mine/key")
    assert "cannot join" in config.project(settings.cwd).warnings[0]


def test_the_features_for_connectors_and_plugins_are_obeyed(load, tmp_path):
    files = {
        "kit/.codex-plugin/plugin.json": json.dumps({"name": "kit", "mcpServers": {"kit": {"command": "kit"}}}),
        OURS: 'plugins.kit.path = "ROOT/kit"\nmcp_servers.codex_apps.command = "a"\nmcp_servers.own.command = "b"',
    }

    def enabled(config):
        return {name for name, server in config.servers.items() if server.enabled}

    assert enabled(load(files)) == {"codex_apps", "kit", "own"}
    assert enabled(load(files, "features.apps=false")) == {"kit", "own"}
    assert enabled(off := load(files, "features.plugins=false")) == {"codex_apps", "own"}
    assert off.plugin_paths == [str(tmp_path / "kit")] and not off.skill_roots
    assert enabled(load(files | {PROJECT: "features = { apps = false, plugins = false }"})) == {"own"}


def test_an_administrators_and_a_projects_hooks_are_named(load, start, tmp_path):
    text = PROMPT_HOOK.replace("PreToolUse", "PostToolUse")
    config = load({REQUIRED: text, PROJECT: text})
    assert policies(start(config)) == USUAL and "requirements.toml has a PostToolUse" in config.warnings[0]
    assert "has a PostToolUse" in config.project(str(tmp_path / "repo")).warnings[0]
    assert policies(start(load({"etc/hooks.json": hook("PreToolUse", type="prompt")}))) == STRICTEST


def test_a_wrapped_server_must_be_on_the_administrators_list(load, tmp_path):
    load({REQUIRED: 'mcp_servers.docs.identity.command = "docs"', OURS: ""})
    (tmp_path / OURS).write_text("a fault that the hub passes over")
    client = ClientContext(cwd=str(tmp_path), env={"HOME": str(tmp_path)})
    assert list(servers_of(HubCall(command=("docs",)), tmp_path / "home", client)[0]) == ["docs"]
    with pytest.raises(ServerError, match="does not allow it"):
        servers_of(HubCall(command=("other",), name="docs"), tmp_path / "home", client)


def test_a_projects_paths_outlast_a_change_of_mode_and_reach_a_stored_thread(load, start, tmp_path):
    users = 'default_permissions = "p"\npermissions.p.extends = ":workspace"\n'
    stored = start(load({OURS: users}))
    paths = 'permissions.p.filesystem.":workspace_roots" = { docs = "read", keys = "deny" }'
    config, wanted = load({PROJECT: paths}), {(":workspace_roots/docs", "read"), (":workspace_roots/keys", "deny")}
    for settings in (start(config), stored):
        for mode in (None, "read-only", "workspace-write"):
            settings = changed(settings, SettingsChange(sandbox=mode), config, str(tmp_path))
            assert wanted <= set(settings.sandbox.paths)


@pytest.mark.parametrize("sandbox", [Sandbox("workspace-write", network_access=True), Sandbox("danger-full-access")])
@pytest.mark.parametrize("rules", [CommandRules(hosts=(("a.test", False),)), CommandRules(asked_hosts=("a.test",))])
def test_a_rule_against_a_host_puts_an_open_network_behind_the_proxy(load, start, sandbox, rules):
    usual = ordinary_policy(start(load({}), sandbox=sandbox), ())
    policy = with_rules(usual, rules)
    assert confines(policy.sandbox) and not policy.sandbox.network_access and ("*", True) in policy.hosts
    assert ("a.test", False) in policy.hosts or (rules.asked_hosts and not policy.has_full_access)
    assert with_rules(usual, CommandRules(hosts=(("a.test", True),))).sandbox == usual.sandbox


def test_no_command_can_write_where_the_users_rules_come_from(tmp_path):
    for folder in ("work/.agents", "work/dotfiles", "codex/rules"):
        (tmp_path / folder).mkdir(parents=True)
    work, links = tmp_path / "work", {"rules/a.rules": "a.rules", "config.toml": "config.toml"}
    for link, name in links.items():
        (work / "dotfiles" / name).touch()
        (tmp_path / "codex" / link).symlink_to(work / "dotfiles" / name)

    def confined(codex):
        return confine(Sandbox("workspace-write"), str(work), {}, tmp_path / "home", codex, None)

    closed = ["dotfiles/a.rules", "dotfiles/config.toml", ".agents/skills"]
    rules = confined(tmp_path / "codex")
    assert [each for each in [*closed, "dotfiles/b"] if not rules.may_write(str(work / each))] == closed
    assert not confined(work / "absent").may_write(str(work / "absent/rules/a.rules"))
    (work / "dotfiles/a.rules").unlink()
    assert "which a command could create" in confined(tmp_path / "codex").refusal
