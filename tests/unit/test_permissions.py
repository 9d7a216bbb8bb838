"""Permission profiles: how they are read, what a thread keeps of them, and the rules that they give."""

import os
import sys

import pytest
from msgspec.structs import replace

from moorage.config.load import Config
from moorage.config.restrictions import administrator
from moorage.domain.errors import ConfigError, InvalidInputError
from moorage.domain.permissions import in_force, in_mode
from moorage.domain.policy import ordinary_policy
from moorage.domain.settings import ClientContext, Sandbox, SettingsChange
from moorage.host.thread.settings import first
from moorage.sandbox.policy import confine
from moorage.sandbox.profile import rules, scan
from moorage.sandbox.seatbelt import Seatbelt
from moorage.tools.mcp.sandbox_state import sandbox_state

DEFAULT = 'default_permissions = "p"\nsandbox_workspace_write.exclude_slash_tmp = true\n'
WORKSPACE = DEFAULT + '[permissions.p]\nextends = ":workspace"\n'
ENV_FILES = WORKSPACE + 'filesystem.":workspace_roots"."**/*.env" = "deny"\n'


class Place:
    def __init__(self, top):
        self.top, self.env = top, {"HOME": str(top)}
        for name in ("work", "home", "other"):
            (top / name).mkdir()

    def config(self, text, **overrides):
        (self.top / "home/config.toml").write_text(text)
        client = ClientContext(cwd=str(self.top / "work"), env=self.env, overrides=tuple(overrides.items()))
        return Config(self.top / "home", client)

    def make(self, *names):
        for name in names:
            (self.top / name).parent.mkdir(parents=True, exist_ok=True)
            (self.top / name).touch()

    def confine(self, sandbox):
        sandbox = self.config(sandbox).defaults.sandbox if isinstance(sandbox, str) else sandbox
        return confine(sandbox, str(self.top / "work"), self.env, self.top / "home", self.top / ".codex", None)

    def access(self, sandbox, *names):
        found = self.confine(sandbox)
        paths = [str(self.top / name) for name in names]
        return "".join("w" if found.may_write(path) else "r" if found.may_read(path) else "-" for path in paths)


@pytest.fixture
def place(tmp_path):
    return Place(tmp_path.resolve())


@pytest.mark.parametrize(
    ("entries", "expected"),
    [
        ('"~/other" = "deny"', {"other/a": "-", "work/a": "w"}),
        ('"~/other" = "none"\n"~/other/sub" = "write"', {"other/a": "-", "other/sub/a": "w"}),
        ('"~/other/**" = "write"\n"~" = { "other/sub" = "read" }', {"other/a": "w", "other/sub/a": "r"}),
        ('"~/other" = "write"\n"~/other/" = "deny"', {"other/a": "-"}),
        ('"~/work" = "deny"', {"work/a": "-"}),
        ('"~" = "deny"', {"other/a": "-", "work/a": "w"}),
        ('":workspace_roots" = "read"', {"work/a": "r"}),
        ('":workspace_roots" = { "." = "read", sub = "write" }', {"work/a": "r", "work/sub/a": "w"}),
        ('":workspace_roots" = { new = "deny", newer = "read" }', {"work/new/a": "-", "work/newer": "r"}),
        ('":workspace_roots"."*.env" = "deny"', {"work/.env": "-", "work/new.env": "-", "work/sub/a.env": "w"}),
        ('":workspace_roots"."**/*.{env,key}" = "deny"', {"work/sub/a.env": "-", "work/b.key/c": "-", "work/a": "w"}),
        ('":workspace_roots" = { "**/s?b/**" = "deny", "sub/a" = "read" }', {"work/sub/a": "-"}),
        ('":workspace_roots"."[id]/a" = "deny"', {"work/[id]/a": "-"}),
        ('":workspace_roots"."**/*.env" = "read"', {"work/sub/a.env": "r", "work/new.env": "r"}),
        ('"~/other/**/a" = "write"\n"~/other/sub" = "deny"', {"other/a": "w", "other/b": "r", "other/sub/a": "-"}),
        ('"~/other" = "deny"\n":workspace_roots".link = "write"', {"other/sub/a": "-"}),
        ('":workspace_roots".link = "deny"', {"other/sub/a": "-"}),
        ('"~/home/config.toml" = "read"\n"/proc/self" = "read"', {"home/config.toml": "-", "/proc/self/environ": "-"}),
    ],
)
def test_the_deepest_entry_decides_and_a_deny_wins(place, entries, expected):
    place.make("work/.env", "work/sub/a", "work/sub/a.env", "work/[id]/a", "other/a", "other/sub/a")
    (place.top / "work/link").symlink_to("../other/sub")
    found = place.access(f"{WORKSPACE}[permissions.p.filesystem]\n{entries}", *expected)
    assert dict(zip(expected, found, strict=True)) == expected


def test_a_link_that_matches_a_glob_only_ever_closes(place):
    place.make("other/sub/a", "work/docs/a")
    text = ENV_FILES + 'filesystem."~/other" = { "." = "write", sub = "read" }\nfilesystem."~/work/docs" = "read"'
    (place.top / "work/null.env").symlink_to("/dev/null")
    (place.top / "work/a.env").symlink_to("../other")
    assert place.access(text, "other/a", "other/sub/a") == "--" and "/dev/null" not in dict(place.confine(text).rules)
    (place.top / "work/b.env").symlink_to("/")
    assert place.access(text, "work/docs/a") == "-"


def test_a_deny_leaves_no_missing_home_for_a_command_to_create(place):
    assert "Create it" in place.confine(WORKSPACE + 'filesystem = { "~" = "write", "~/.codex" = "deny" }').refusal


def test_a_child_overrides_its_parent_and_its_roots_get_the_workspaces_entries(place):
    text = """default_permissions = "c"
    permissions.p = { extends = ":workspace", workspace_roots = { "~/other" = true, "~/off" = true }, filesystem = {
        ":slash_tmp" = "read", ":workspace_roots" = { a = "deny", b = "deny" } } }
    permissions.c = { extends = "p", workspace_roots."~/off" = false, filesystem.":workspace_roots".b = "read" }"""
    place.make("off/c")
    assert place.access(text, "work/a", "work/b", "other/a", "other/c", "off/c") == "-r-wr"


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ('default_permissions = "q"', "must be one of: :read-only"),
        (DEFAULT + 'permissions.p.extends = "q"\npermissions.q.extends = "p"', "circle"),
        (DEFAULT + 'permissions.p.extends = ":danger-full-access"', "must be one of"),
        (WORKSPACE + 'filesystem.relative = "deny"', "must begin with /"),
        (WORKSPACE + 'filesystem."/a" = "denied"', 'Did you mean "deny"'),
        (WORKSPACE + 'filesystem.":workspace_roots"."../a" = "write"', "relative path"),
        (WORKSPACE + f'filesystem."/{"{a,b}" * 9}" = "deny"', "alternatives"),
        (WORKSPACE + "filesystem.glob_scan_max_depth = 0", "above zero"),
        (WORKSPACE + 'network.domains.a = "block"', "allow, deny"),
    ],
)
def test_a_faulty_profile_is_refused(place, text, problem):
    with pytest.raises(ConfigError, match=problem):
        place.config(text)


@pytest.mark.parametrize(
    "line",
    [
        'network = { enabled = true, mode = "limited" }',
        "network = { enabled = true, allow_upstream_proxy = false }",
        'filesytem."/a" = "deny"',
        'filesystem.":new" = "deny"',
    ],
)
def test_what_cannot_be_enforced_is_named_or_refused(place, line):
    (sentence,) = place.config(WORKSPACE + line).unenforced
    assert "config.toml: permissions.p." in sentence
    config = place.config(WORKSPACE + line, default_permissions=":workspace")
    assert not config.unenforced
    with pytest.raises(InvalidInputError, match="cannot be enforced"):
        config.permissions.of_profile("p")


@pytest.mark.parametrize(
    ("network", "is_open", "hosts"),
    [
        ("{ enabled = true }", True, ()),
        ("{ enabled = true, domains = {} }", False, ()),
        ('{ enabled = true, domains = { A = "allow", b = "deny" } }', False, (("a", True), ("b", False))),
        ('{ domains = { a = "allow", b = "deny" } }', False, (("b", False),)),
    ],
)
def test_domains_take_the_place_of_the_machines_network(place, network, is_open, hosts):
    sandbox = place.config(f"{WORKSPACE}network = {network}").defaults.sandbox
    assert (sandbox.network_access, sandbox.hosts) == (is_open, hosts)


def test_a_denied_host_stays_denied_on_an_open_network():
    denied = (("b", False),)
    for sandbox in (Sandbox("danger-full-access", hosts=denied), Sandbox("read-only", (), True, hosts=denied)):
        assert (in_force(sandbox).network_access, in_force(sandbox).hosts) == (False, (("*", True), *denied))
    assert in_mode(Sandbox("workspace-write", hosts=(("a", True), *denied)), "read-only").hosts == denied


@pytest.mark.parametrize(
    ("line", "overrides", "expected"),
    [
        ('sandbox_mode = "read-only"', {}, "r-r"),
        ('sandbox_mode = "danger-full-access"', {}, "w-r"),
        ('sandbox_mode = "read-only"', {"default_permissions": "p"}, "w-r"),
        ("", {"sandbox_mode": "danger-full-access"}, "w-w"),
    ],
)
def test_a_mode_beside_a_profile_keeps_its_denies(place, line, overrides, expected):
    sandbox = place.config(f"{line}\n{ENV_FILES}", **overrides).defaults.sandbox
    assert place.access(sandbox, "work/a", "work/a.env", "other/a") == expected


def test_a_change_of_mode_neither_lifts_a_deny_nor_forgets_a_grant(place):
    place.make("other/sub/a", "out/a")
    permissions = place.config(WORKSPACE + 'filesystem = { "~/other" = "deny", "~/out" = "write" }').permissions
    reading = permissions.chosen(":read-only", permissions.default)
    assert place.access(reading, "other/a", "out/a", "work/a") == "-rr"
    wide = Sandbox("workspace-write", (f"{place.top}/other", f"{place.top}/other/sub"))
    assert place.access(permissions.held(wide, reading), "other/a", "other/sub/a", "out/a") == "--w"


def test_a_stored_thread_gains_new_denies_and_keeps_old_ones_until_a_profile_is_chosen(place):
    plain, old = (place.config(text).defaults.sandbox for text in ("", ENV_FILES))
    later = place.config(WORKSPACE + 'filesystem."~/other" = "deny"\n[permissions.q]\nextends = ":read-only"')
    later, paths = later.permissions, ("work/a.env", "other/a")
    assert place.access(later.held(plain, plain), *paths) == "w-"
    assert place.access(later.held(old, old), *paths) == "--"
    assert place.access(place.config("").permissions.held(old, old), *paths) == "-r"
    assert place.access(later.chosen("p", old), *paths) == "w-"
    other = later.chosen("q", old)
    assert place.access(later.chosen(":read-only", other), *paths) == "rr"


@pytest.mark.parametrize(
    ("text", "expected", "is_named"),
    [
        ('default_permissions = ":read-only"', "r-r", False),
        ('default_permissions = ":danger-full-access"', "w-r", False),
        ('permissions.p.filesystem."~/other" = "deny"', "w--", False),
        ('permissions.p.filesystem = { "~/other" = "write", ":workspace_roots"."**/*.env" = "write" }', "w-r", False),
        (
            'default_permissions = "q"\npermissions.q = { extends = ":workspace", filesystem."~/other" = "deny" }',
            "w--",
            False,
        ),
        ('permissions.p.filesystem.":workspace_roots".a = "read"', "w-r", True),
    ],
)
def test_a_projects_profile_only_takes_away(place, text, expected, is_named):
    place.make("work/.codex/config.toml")
    (place.top / "work/.codex/config.toml").write_text(text)
    config = place.config(ENV_FILES)
    settings = first(SettingsChange(), config, str(place.top / "work"))
    assert place.access(settings.sandbox, "work/a", "work/a.env", "other/a") == expected
    assert bool(config.project(settings.cwd).warnings) == is_named


def test_no_profile_opens_what_an_administrator_denies(place, monkeypatch):
    place.make("etc/requirements.toml", "other/sub/a")
    monkeypatch.setattr(administrator, "FOLDER", place.top / "etc")
    (place.top / "etc/requirements.toml").write_text('permissions.filesystem.deny_read = ["~/other", "../work/*.key"]')
    config = place.config('permissions.q = { extends = ":workspace", filesystem."~/other/sub" = "write" }')
    for change in (SettingsChange(profile="q"), SettingsChange(sandbox="danger-full-access")):
        sandbox = first(change, config, str(place.top / "work")).sandbox
        assert place.access(sandbox, "other/sub/a", "work/a.key", "work/a") == "--w"
        assert f"{place.top}/other/sub" not in dict(place.confine(sandbox).rules)


def test_a_search_lists_only_what_has_changed_and_misses_nothing(place, monkeypatch):
    place.make("work/one/a", "work/two/deep/a.env")
    monkeypatch.setattr(scan, "SETTLED_NS", -(10**12))
    sandbox, listed, scandir = place.config(ENV_FILES).defaults.sandbox, [], os.scandir
    place.confine(sandbox)
    before = os.stat(place.top / "work/one").st_ctime_ns
    while os.stat(place.top / "work/one").st_ctime_ns == before:
        place.make("work/one/new.env")
        os.utime(place.top / "work/one")
    monkeypatch.setattr(os, "scandir", lambda path: listed.append(os.path.normpath(path)) or scandir(path))
    hidden = place.confine(sandbox).paths(0)
    assert {f"{place.top}/work/one/new.env", f"{place.top}/work/two/deep/a.env"} <= set(hidden)
    assert [each for each in listed if "/work" in each] == [f"{place.top}/work/one"]
    assert f"{place.top}/work/two/deep/a.env" not in place.confine(replace(sandbox, scan_depth=2)).paths(0)


@pytest.mark.parametrize(("limit", "value"), [("MOST_MATCHES", 1), ("SCAN_SECONDS", -1)])
def test_a_search_that_is_too_large_refuses_commands_and_still_denies(place, monkeypatch, limit, value):
    place.make("work/a.env", "work/b.env")
    monkeypatch.setattr(rules, limit, value)
    assert "glob_scan_max_depth" in place.confine(ENV_FILES).refusal and place.access(ENV_FILES, "work/b.env") == "-"


def test_another_spelling_of_a_protected_path_is_protected_on_a_mac(place, monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    place.make("work/.git/config", "work/caf\u00e9/a")
    text = ENV_FILES + 'filesystem.":workspace_roots"."caf\u00e9" = "deny"'
    spellings = ["work/.Git/config", "work/.g\u200cit/config", "HOME/token", "work/CAFE\u0301/a", "work/A.ENV"]
    assert place.access(text, *spellings, f"/System/Volumes/Data{place.top}/home/token", "work/A") == "rr----w"
    (place.top / "HOME").mkdir(exist_ok=True)
    assert "home" in place.confine(Sandbox("workspace-write", (f"{place.top}/HOME",))).refusal


def test_seatbelt_denies_a_missing_path_and_other_terminals_and_has_the_services_for_tls(place):
    text = WORKSPACE + 'filesystem.":workspace_roots".new = "deny"\nnetwork.enabled = '
    closed, opened = (Seatbelt().wrap(["sh"], "/", place.confine(text + each)) for each in ("false", "true"))
    assert any(word.endswith(f"={place.top}/work/new") for word in closed) and "kern.grade_cputype" in closed[2]
    for service in ("SecurityServer", "ocspd", "networkd", "DNSConfiguration", "bsd.dirhelper"):
        assert service in opened[2] and service not in closed[2]
    writing = [line for line in opened[2].splitlines() if line.startswith("(allow") and "file-write" in line]
    assert ["com.apple.sandbox.pty" in line for line in writing if "ttys" in line] == [True]


def test_a_server_is_told_the_denies_even_under_full_access(place):
    config = place.config(ENV_FILES + 'filesystem."~/other" = "deny"', sandbox_mode="danger-full-access")
    state = sandbox_state(ordinary_policy(config.defaults, ()), place.env)["permissionProfile"]
    denied = [each["path"] for each in state["file_system"]["entries"] if each["access"] == "deny"]
    assert {"type": "glob_pattern", "pattern": f"{place.top}/work/**/*.env"} in denied
    assert {"type": "path", "path": f"{place.top}/other"} in denied
