"""Editing config.toml changes one server and nothing else."""

import pytest
import tomli

from moorage.config.edit.servers import change_server
from moorage.domain.errors import ConfigError

ENTRY = {"command": "run", "args": ['a "b"\\', "é\n\x1b\x7f"], "env": {"A.B": "1"}}
TEXT = "# café\nmodel   = \"m\"  # mine\n\n[mcp_servers.a]\ncommand = 'a'\n\n# the end\n[tui]\nx = nan\n"


def edited(tmp_path, saved, name, entry):
    path = tmp_path / "config.toml"
    path.write_bytes(saved.encode() if isinstance(saved, str) else saved)
    change_server(path, name, lambda _: entry)
    return path.read_bytes()


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"])
def test_adding_and_removing_keep_every_other_byte(tmp_path, encoding, line_end):
    saved = TEXT.replace("\n", line_end).encode(encoding)
    added = edited(tmp_path, saved, "new", {"command": "run"})
    assert added == f'{TEXT}\n[mcp_servers.new]\ncommand = "run"\n'.replace("\n", line_end).encode(encoding)
    assert edited(tmp_path, added, "new", None) == saved


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("[mcp_servers.a]\nx = 1\n", ""),
        ('k = {\n  x = "\\e", # 1.1\n}\n[mcp_servers.a]\nenv = { A = 1, }\n', 'k = {\n  x = "\\e", # 1.1\n}\n'),
        ("# 1\nk = 1\n\n[mcp_servers.a]\n# a's\nx = 1\n\n# 2\n[t]\n", "# 1\nk = 1\n\n# 2\n[t]\n"),
        ("[mcp_servers.a]\nx = 1\n[mcp_servers.a.env]\ny = 1\n# 2\n[mcp_servers.b]\n", "# 2\n[mcp_servers.b]\n"),
        ("[mcp_servers.a]\n[t]\n[mcp_servers.b]\n[u]\n[mcp_servers.a.env]\ny = 1", "[t]\n[mcp_servers.b]\n[u]\n"),
        ("[mcp_servers.a]\n[mcp_servers.b]\nx = 1\n[mcp_servers.a.env]\ny = 1\n", "[mcp_servers.b]\nx = 1\n"),
        ("mcp_servers.a.x = 1\n# 1\nmcp_servers.b.x = 2\nmcp_servers.a.y = 3\n", "# 1\nmcp_servers.b.x = 2\n"),
        ('[mcp_servers]\n"a" = { x = 1 } # a\'s\n# 1\nb.x = 2\n', "[mcp_servers]\n# 1\nb.x = 2\n"),
        ("[mcp_servers]\na.x = 1\na.y = [\n  1,\n]\nb = {}\n", "[mcp_servers]\nb = {}\n"),
        ("mcp_servers = {a = {x = 1}, b = {x = 2}} # 1\n", None),
        ("mcp_servers = { b = {x = 2}, a.x = 1, a.y = 2 } # 1\n", None),
    ],
)
def test_a_server_is_removed_and_added_however_the_others_are_written(tmp_path, before, after):
    others = {name: entry for name, entry in tomli.loads(before)["mcp_servers"].items() if name != "a"}
    removed = edited(tmp_path, before, "a", None).decode()
    assert removed == after if after is not None else removed.endswith("} # 1\n")
    assert tomli.loads(removed).get("mcp_servers", {}) == others
    assert tomli.loads(edited(tmp_path, before, "a", ENTRY).decode())["mcp_servers"] == others | {"a": ENTRY}


def test_a_link_and_its_targets_permissions_are_kept(tmp_path):
    target, path = tmp_path / "dotfile", tmp_path / "config.toml"
    target.write_text(TEXT)
    target.chmod(0o640)
    path.symlink_to(target)
    change_server(path, "a", lambda _: None)
    assert path.is_symlink() and target.stat().st_mode & 0o777 == 0o640 and "mcp_servers" not in target.read_text()


@pytest.mark.parametrize("text", ["model = oops\n", "mcp_servers = 1\n", "[[mcp_servers]]\n"])
def test_a_file_that_does_not_parse_is_never_rewritten(tmp_path, text):
    with pytest.raises(ConfigError, match=r"line 1|must be a table"):
        edited(tmp_path, text, "a", ENTRY)
    assert (tmp_path / "config.toml").read_text() == text


def test_a_replaced_server_keeps_its_place_and_the_comments_around_it(tmp_path):
    layout = "k = 1\n\n# about a\n[mcp_servers.a] # mine\n{}\n\n# about b\n[mcp_servers.b]\nx = 1\n"
    for old in ("x = 1", "x = 1\n[mcp_servers.a.env]\ny = 1", '[[mcp_servers.a.env_vars]]\nname = "A"'):
        assert edited(tmp_path, layout.format(old), "a", {"url": "u"}).decode() == layout.format('url = "u"')
