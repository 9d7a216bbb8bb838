"""Ordinary files read the same in every encoding that moorage takes, and edits keep every byte that they leave."""

import json
import os
import tomllib
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from moorage.auth.bearer import read_secret
from moorage.cli.commands.exec.input import _read_stdin
from moorage.config.edit.servers import change_server
from moorage.config.layers import parse_toml
from moorage.config.project_docs import read_project_docs
from moorage.config.servers.server_list import parse_json
from moorage.domain.errors import ConfigError, MoorageError
from moorage.tools.patch.format import PatchError, parse
from moorage.tools.patch.hunks import edit, shown

CONFIG = """\
# Zoë\u2019s settings \u2013 for the café project
model = "gpt-5"

[mcp_servers.files]
command = "npx"
args = ["-y", "@modelcontextprotocol/server-filesystem", "/home/zoë/Übungen"]
"""
AGENTS = """\
# Working here

- Run `make test` before you commit; it\u2019s quick.
- Prices are in €, as in “5 €”, and José reviews anything naïve.
"""
SERVERS = """\
{
  "mcpServers": {
    "db": {"command": "uvx", "args": ["mcp-server-sqlite", "--db-path", "données.db"]}
  }
}
"""
SOURCE = """\
# © Müller GmbH
def size(größe):
    return f"{größe} m²"
"""
ODD = [
    "🚀",
    "_of_th",
    "o→",
    "✓ done",
    "\x1b[31mFAILED\x1b[0m",
    "\ue0b0 main",
    "+/v8",
    "# coding: cp1252\né",
    "日本",
    "x",
]
UNICODE = ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]
UNMARKED = ["utf-8", "cp1252", "utf-16-le", "utf-16-be"]
ENCODINGS = [*(("", each) for each in UNMARKED), *(("\ufeff", each) for each in UNICODE)]


@pytest.fixture(params=[(*each, end) for each in ENCODINGS for end in ("\n", "\r\n", "\r")], ids=ascii)
def save(request):
    mark, encoding, line_end = request.param
    return lambda text: (mark + text.replace("\n", line_end)).encode(encoding)


def instructions(folder, data, budget=32768):
    (folder / "AGENTS.md").write_bytes(data)
    docs, warnings = read_project_docs([], folder, budget)
    return "".join(doc.text for doc in docs), warnings


def patched(data, body):
    patch = parse(f"*** Begin Patch\n*** Update File: f.py\n{body}\n*** End Patch")
    return edit(data, patch.operations[0].hunks, "f.py").data


def piped(folder, data):
    (folder / "stdin").write_bytes(data)
    earlier = os.dup(0)
    try:
        with open(folder / "stdin") as file:
            os.dup2(file.fileno(), 0)
        return _read_stdin(may_stay_open=False)
    finally:
        os.dup2(earlier, 0)
        os.close(earlier)


@pytest.mark.parametrize("end", ["", "\x1a"])
def test_settings_and_instructions_read_the_same(tmp_path, save, end):
    assert parse_toml(Path("config.toml"), save(CONFIG + end)) == tomllib.loads(CONFIG)
    assert parse_json(Path(".mcp.json"), save(SERVERS + end)) == json.loads(SERVERS)
    assert instructions(tmp_path, save(AGENTS + end)) == (AGENTS.strip(), [])


@pytest.mark.parametrize("key", ["sk-1", "clé", "sk-proj-Ab3_x9-QzT0\n"])
def test_a_short_key_reads_the_same(tmp_path, save, key):
    (tmp_path / "key").write_bytes(save(key))
    assert read_secret("--token-file", str(tmp_path / "key")) == key.strip().encode()


@pytest.mark.parametrize(("mark", "encoding"), ENCODINGS, ids=ascii)
def test_piped_input_keeps_its_carriage_returns(tmp_path, mark, encoding):
    diff = "-café\r\n+café\n10%\r20%\n"
    assert piped(tmp_path, (mark + diff).encode(encoding)) == diff


def test_edits_keep_the_encoding(tmp_path, save):
    body = '-    return f"{größe} m²"\n+    return f"{größe} m³"'
    assert patched(save(SOURCE), body) == save(SOURCE.replace("²", "³"))
    (path := tmp_path / "config.toml").write_bytes(save(CONFIG + "\x1a"))
    change_server(path, "new", lambda _: {"command": "run"})
    assert path.read_bytes() == save(f'{CONFIG}\n[mcp_servers.new]\ncommand = "run"\n\x1a')


@pytest.mark.parametrize("text", ODD, ids=ascii)
def test_short_and_odd_utf8_is_utf8(tmp_path, text):
    assert piped(tmp_path, text.encode()) == text


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\ufeff")))
def test_any_utf8_is_utf8(text):
    assert shown(text.encode()) == text


@pytest.mark.parametrize("encoding", UNICODE)
@pytest.mark.parametrize("letter", ["é", "日", "😊", "\u0628\u0628\u0628 "], ids=ascii)
def test_a_file_may_be_cut_inside_a_character(tmp_path, encoding, letter):
    for lead in ("", "a", "ab", "abc"):
        text = f"é{lead}{letter * 500}"
        seen, warnings = instructions(tmp_path, ("\ufeff" * (encoding != "utf-8") + text).encode(encoding), 100)
        assert (seen, len(warnings)) == (text.encode()[:100].decode(errors="ignore"), 1)


def test_a_file_in_an_unknown_encoding_takes_a_patch_in_ascii():
    before = "# こんにちは、世界。\nx = 1\n".encode("shift_jis")
    assert patched(before, "-x = 1\n+x = 2") == before.replace(b"1\n", b"2\n")
    with pytest.raises(PatchError, match="adds 'é'"):
        patched(before, "+é")


@pytest.mark.parametrize("data", [b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", b"\x7fELF\x02\x01\x01" + bytes(40) + b"\x90\x81"])
def test_what_is_not_text_is_refused_by_name(tmp_path, data):
    with pytest.raises(ConfigError, match=r"^config\.toml is not text .* UTF-8\.$"):
        parse_toml(Path("config.toml"), data)
    with pytest.raises(ConfigError, match=r"^\.mcp\.json is not text"):
        parse_json(Path(".mcp.json"), data)
    with pytest.raises(MoorageError, match="piped input is not text"):
        piped(tmp_path, data)
    with pytest.raises(PatchError, match=r"^f\.py is not text"):
        patched(data, "+more")
    seen, [warning] = instructions(tmp_path, data)
    assert not seen and "AGENTS.md is not text" in warning


def test_mixed_encodings_garble_no_setting_and_lose_no_prompt(tmp_path):
    data = 'cwd = "/home/José"\n'.encode() + "# naïve\nx = 1\n".encode("cp1252")
    with pytest.raises(ConfigError, match="partly UTF-8"):
        parse_toml(Path("config.toml"), data)
    with pytest.raises(PatchError, match="adds 'é'"):
        patched(data, "+é")
    assert patched(data, "-x = 1\n+x = 2") == data.replace(b"1", b"2")
    for each in (data, "x = 1 # こんにちは、世界。".encode("shift_jis")):
        assert "x = 1" in piped(tmp_path, each) and "x = 1" in instructions(tmp_path, each)[0]


def test_adding_a_server_leaves_pasted_quotes_alone(tmp_path):
    (path := tmp_path / "config.toml").write_text(before := "model = “x” # it\u2019s\n")
    change_server(path, "new", lambda _: {"command": "run"})
    assert path.read_text().startswith(before)


def test_an_edit_that_the_encoding_cannot_hold_is_refused(tmp_path):
    (path := tmp_path / "config.toml").write_bytes(before := CONFIG.encode("cp1252"))
    with pytest.raises(ConfigError, match="Windows-1252, which has no '日'"):
        change_server(path, "new", lambda _: {"command": "日"})
    assert path.read_bytes() == before
