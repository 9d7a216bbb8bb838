"""Every key that the real Codex reads has a class.

The program does not print the schema of its configuration. But for each table it holds the names of the keys in one
array, and their number in a message such as "struct ConfigToml with 109 elements".
"""

import mmap
import re
import shutil
import struct
import subprocess
import sys
from itertools import pairwise

import pytest
from harness import PATIENCE
from interop.conftest import OFFLINE_CODEX

from moorage.config.restrictions.classes import class_of

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads an ELF file")

TABLES = [
    ("", "ConfigToml", "model daybreak"),
    ("approval_policy.granular", "GranularApprovalConfig", "sandbox_approval rules"),
    ("features.network_proxy", "NetworkProxyConfigToml", "enabled proxy_url"),
    ("history", 2, "persistence max_bytes"),
    ("hooks", 14, "PreModelRequest PostModelRequest"),
    ("mcp_servers.a", "RawMcpServerConfig", "command args env env_vars"),
    ("mcp_servers.a.oauth", 6, "client_id client_secret token_endpoint_auth_method"),
    ("mcp_servers.a.tools.a", 2, "approval_mode output_token_limit"),
    ("model_providers.a", "ModelProviderInfo", "name base_url model_catalog_url"),
    ("permissions.a", "PermissionProfileToml", "description extends workspace_roots filesystem network credentials"),
    ("permissions.a.network", "NetworkToml", "enabled proxy_url"),
    ("plugins.a", 6, "enabled remote_plugin_id"),
    ("projects.a", "ProjectConfig", "trust_level"),
    ("sandbox_workspace_write", 4, "writable_roots network_access"),
    ("shell_environment_policy", "ShellEnvironmentPolicyTomlRaw", "inherit ignore_default_excludes"),
    ("skills", 4, "bundled include_instructions"),
    ("tools", "ToolsToml", "web_search experimental_request_user_input"),
]
"""Each table whose keys differ in class: its struct, or its size if no message gives that, and its first keys."""
OF_NAMES = ["mcp_servers", "mcp_servers.a.tools", "model_providers", "permissions", "plugins", "projects"]
BY_THEMSELVES = ["approval_policy", "features", "profiles"]


@pytest.fixture(scope="module")
def keys_of(native_codex):
    with open(native_codex, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as program:
        (table,), (size, count, index) = struct.unpack_from("<Q", program, 40), struct.unpack_from("<3H", program, 58)
        headers = [struct.unpack_from("<I12x3Q", program, table + size * each) for each in range(count)]
        titles = program[headers[index][2] :][: headers[index][3]]
        sections = {titles[name:].partition(b"\0")[0]: rest for name, *rest in headers}
        (base, start, length), (_, words_start, words_length) = sections[b".rodata"], sections[b".data.rel.ro"]
        texts, words = program[start : start + length], program[words_start : words_start + words_length]
    words = memoryview(words).cast("Q").tolist()
    # A text is an address and a length, so the next one of an array is two words on.
    names = [
        texts[address - base : address - base + size].decode("latin-1") if address >= base and size < 80 else ""
        for address, size in pairwise(words)
    ]
    sizes = {name.decode(): int(size) for name, size in re.findall(rb"struct (\w+) with (\d+) element", texts)}

    def keys_of(source, first):
        size, first = sizes.get(source, source), first.split()
        places = (index for index, name in enumerate(names) if name == first[0])
        found = [keys for index in places if (keys := names[index : index + 2 * size : 2])[: len(first)] == first]
        assert found, f"Codex has no array that begins with {first}"
        return found

    return keys_of


@pytest.mark.parametrize(("table", "source", "first"), TABLES, ids=[each[0] or "top" for each in TABLES])
def test_every_key_has_a_class(keys_of, table, source, first):
    path = table.split(".") if table else []
    # Two structs can begin alike. The array of this one has nothing but its keys.
    keys = min(keys_of(source, first), key=lambda keys: sum(not class_of([*path, key]) for key in keys))
    assert [key for key in keys if not class_of([*path, key])] == []
    has_own_keys = {".".join([*path, key]) for key in keys if not class_of([*path, key, "a", "unknown", "b", "c"])}
    assert has_own_keys <= {*(each[0] for each in TABLES), *OF_NAMES, *BY_THEMSELVES}


def test_every_feature_has_a_class(native_codex, tmp_path):
    (tmp_path / "config.toml").write_text(OFFLINE_CODEX)
    env = {"HOME": tmp_path, "CODEX_HOME": tmp_path}
    listed = subprocess.run([native_codex, "features", "list"], env=env, check=True, capture_output=True, text=True)
    names = [line.split()[0] for line in listed.stdout.splitlines()]
    assert len(names) > 200 and [name for name in names if not class_of(["features", *name.split(".")])] == []


def test_an_unknown_key_has_none():
    assert not any(map(class_of, (["new"], ["features", "new"], ["profiles", "a", "new"], ["mcp_servers", "a", "new"])))


@pytest.mark.skipif(not shutil.which("bwrap"), reason="it needs bubblewrap")
def test_an_administrators_settings_are_reported_in_codexs_shapes(world, codex_schema):
    (etc := world.outside / "codex").mkdir()
    (etc / "config.toml").write_text('model_verbosity = "low"')
    (etc / "managed_config.toml").write_text('approval_policy = "untrusted"')
    (etc / "requirements.toml").write_text('features.hooks = true\nallowed_permission_profiles.":read-only" = true')
    # In a mount namespace, so that the real folder is read and the machine's own is left alone.
    launcher = ("bwrap", "--dev-bind", "/", "/", "--tmpfs", "/etc", "--ro-bind", etc, "/etc/codex")
    app = world.app("--no-daemon", launcher=launcher)
    read = app.call("configRequirements/read")
    codex_schema("ConfigRequirementsReadResponse", read)
    assert read["requirements"]["allowedApprovalPolicies"] == ["untrusted"]
    read = app.call("config/read", includeLayers=True)
    codex_schema("ConfigReadResponse", read)
    assert (read["config"]["sandbox_mode"], read["origins"]["model_verbosity"]["name"]["type"]) == (
        "read-only",
        "system",
    )
    app.process.stdin.close()
    assert app.process.wait(PATIENCE) == 0
