"""Every file that moorage reads, saved as people really save it, means what the clean file means."""

import json
import re
from pathlib import Path

import pytest

from moorage.auth import vault
from moorage.auth.bearer import read_secret
from moorage.cli.commands.exec.input import read_schema
from moorage.config.adopt.agent_files import chosen_files
from moorage.config.adopt.entries import entries_in, parse_agent_file, read_agent_file
from moorage.config.adopt.revision import revised
from moorage.config.adopt.wrapping import HubCommand, wrapped
from moorage.config.credentials import read_logins
from moorage.config.load import Config
from moorage.config.project_docs import read_project_docs
from moorage.config.rules import read_rules
from moorage.config.servers.repository import find_lists, record_of
from moorage.config.servers.trust import read_trusted
from moorage.config.skills.skills import find_skills
from moorage.daemon.http.hub.access import HubAccess
from moorage.daemon.http.web_tokens import FILE as WEB_TOKENS
from moorage.daemon.http.web_tokens import WebTokens
from moorage.domain.settings import ClientContext
from moorage.files.guarded import anything
from moorage.host.file_search.walk import walk

ENTRY = {"command": "run", "args": ["café", "a b"], "env": {"A": "1"}}
SERVERS = {"mcpServers": {"one": ENTRY}}
TOML = '# mine\nmodel = "café"\n\n[mcp_servers.one]\ncommand = "run"\nargs = ["café", "a b"]\n'
SKILL = '---\nname: one\ndescription: "For the café"\n---\nDo it.\n'
LOGIN = f"home/{vault.DIRECTORY}/{vault._digest('one')}-a.json"
# What the file under test needs beside it.
SURROUNDINGS = {
    "home/config.toml": '[plugins.a]\npath = "../plugin"\n[profiles.work]\n',
    "plugin/.codex-plugin/plugin.json": "{}",
    "home/skills/one/SKILL.md": SKILL,
    "project/.git/HEAD": "",
    "project/café.log": "",
}


def config(root, profile=None):
    return Config(root / "home", ClientContext(cwd=str(root / "project"), env={"HOME": str(root)}, profile=profile))


def settings(root, profile=None):
    found = config(root, profile)
    return found.defaults, found.servers, found.warnings


def repository(root):
    lists, faults = find_lists(str(root / "project"), [])
    return list(map(record_of, lists)), faults


def agents(root):
    """What is found in them, and what they hold once adopted."""
    found, hub = [], HubCommand(("moorage",), "/home/me/.moorage")
    for place in chosen_files([], [], {"HOME": str(root), "XDG_CONFIG_HOME": str(root)}, root / "project"):
        data = read_agent_file(place.path)
        adopted = revised(place.path, data, lambda entry: wrapped(entry, hub, inherits=False)).data
        assert adopted != data
        found += [entries_in(place.path, parse_agent_file(place.path, each)) for each in (data, adopted)]
    return found


def skills(root):
    return find_skills(config(root), str(root / "project"), {"HOME": str(root)}, anything)


def connectors(root):
    return [plugin.connectors for plugin in config(root)._plugins]


def hub_access(root):
    access = HubAccess(root / "home")
    return access.wanted_port, access.admits("Bearer abc")


FORMATS = {
    "config": ("home/config.toml", TOML, settings),
    "profile": ("home/work.config.toml", TOML, lambda root: settings(root, "work")),
    "Codex's config": (".codex/config.toml", TOML, settings),
    "repository's JSON": ("project/.mcp.json", SERVERS, repository),
    "repository's TOML": ("project/.codex/config.toml", TOML, repository),
    "plugin manifest": ("plugin/.codex-plugin/plugin.json", {"name": "café", **SERVERS}, settings),
    "plugin servers": ("plugin/.mcp.json", SERVERS, settings),
    "plugin connectors": ("plugin/.app.json", {"apps": {"a": {"id": "café"}}}, connectors),
    "Claude Code": (".claude.json", {"projects": {"/café": SERVERS}}, agents),
    "Claude Desktop": ("Claude/claude_desktop_config.json", SERVERS, agents),
    "Codex": (".codex/config.toml", TOML, agents),
    "Cursor": (".cursor/mcp.json", SERVERS, agents),
    "VS Code": ("project/.vscode/mcp.json", {"servers": {"one": ENTRY}}, agents),
    "Gemini CLI": (".gemini/settings.json", SERVERS, agents),
    "Zed": ("zed/settings.json", {"context_servers": {"one": ENTRY}}, agents),
    "OpenCode": ("opencode/opencode.json", {"mcp": {"one": {"type": "local", "command": ["run", "café"]}}}, agents),
    "instructions": (
        "project/AGENTS.md",
        "# Café\n\nBe brief.\n",
        # Blanks at the end of a line mean something in Markdown, so they are passed on.
        lambda root: [re.sub(r"[ \t]+\n", "\n", doc.text) for doc in read_project_docs([], root / "project", 999)[0]],
    ),
    "skill": ("home/skills/one/SKILL.md", SKILL, skills),
    "skill policy": ("home/skills/one/agents/openai.yaml", "policy:\n  allow_implicit_invocation: false\n", skills),
    "rules": ("home/rules.json", [{"project": "/café", "prefix": ["ls"]}], lambda root: read_rules(root / "home")),
    "credentials": ("home/credentials.json", {"café": {"key": "abc"}}, lambda root: read_logins(root / "home")),
    "trust": (
        "home/trust.json",
        [{"directory": "/café", "file": ".mcp.json", "digest": "abc"}],
        lambda root: read_trusted(root / "home"),
    ),
    "hub": ("home/hub.json", {"port": 4000, "token": "abc"}, hub_access),
    "page's passes": (
        f"home/{WEB_TOKENS}",
        {"port": 4000, "expiries": {"abc": 9e9 + 0.5}},
        lambda root: WebTokens(root / "home").wanted_port,
    ),
    "server's login": (
        LOGIN,
        {"url": "https://example.test/café", "identity": "abc"},
        lambda root: vault.addresses(root / "home", "one"),
    ),
    "output schema": (
        "schema.json",
        {"properties": {"café": {"type": "number", "maximum": 1.5}}},
        lambda root: (root / "schema.json").exists() and read_schema(str(root / "schema.json")),
    ),
    "token": ("token", "abc\n", lambda root: (root / "token").exists() and read_secret("", str(root / "token"))),
    "ignore file": ("project/.gitignore", "# mine\ncafé.log\n", lambda root: "café.log" in files(root)),
}


def files(root):
    return walk(str(root / "project"), {"HOME": str(root)}, 99, bool)


def ways_to_save(path, text):
    windows = text.replace("\n", "\r\n")
    yield "BOM", text.encode("utf-8-sig")
    yield "CRLF", windows.encode()
    yield "CR", text.replace("\n", "\r").encode()
    yield "mixed line ends", text.replace("\n", "\r\n", 1).encode()
    for encoding in ("utf-16-le", "utf-16-be", "utf-32-le"):
        yield encoding, f"\ufeff{windows}".encode(encoding)
    yield "UTF-16 with no mark", text.encode("utf-16-le")
    yield "Windows-1252", windows.encode("cp1252")
    yield "DOS end mark", f"{windows}\x1a".encode()
    yield "no final newline", text.rstrip().encode()
    yield "blank lines", f"\n\n{text}\n\n".encode()
    yield "trailing blanks", text.replace("\n", "  \n").encode()
    if path.suffix in (".json", ".toml", ".yaml") or path.name == "SKILL.md":
        yield "curly quotes", re.sub('"([^"]*)"', "\u201c\\1\u201d", text).encode()
        yield "no-break spaces", re.sub(r"(?m)^ +|(?<=[:=]) | (?==)", lambda run: "\u00a0" * len(run[0]), text).encode()
        yield "tabs", text.replace("  ", "\t").encode()
    if path.suffix == ".json":
        commented = '// it\'s "mine"\n' + text.replace("\n", " // why\n", 1) + "/* the\nend */"
        yield "comments", commented.encode()
        yield "comments and CR", commented.replace("\n", "\r").encode()
        yield "comments and mixed line ends", commented.replace("\n", "\r", 2).encode()
        yield "trailing commas", re.sub(r"(\n *[]}])", r",\1", text).encode()
        yield "one line", json.dumps(json.loads(text), separators=(",", ":")).encode()


def write(path: Path, data: bytes):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)


def as_text(content):
    return content if isinstance(content, str) else json.dumps(content, indent=2, ensure_ascii=False) + "\n"


@pytest.mark.parametrize("name", FORMATS)
def test_a_file_as_people_save_it_means_what_the_clean_one_does(tmp_path, monkeypatch, name):
    monkeypatch.setattr("sys.platform", "linux")  # for where the agents keep their files
    relative, content, read = FORMATS[name]
    root, text = tmp_path.resolve(), as_text(content)
    for other, filling in SURROUNDINGS.items():
        if other != relative:
            write(root / other, filling.encode())
    without = read(root)
    write(path := root / relative, text.encode())
    assert (clean := read(root)) != without
    for way, data in ways_to_save(path, text):
        write(path, data)
        assert read(root) == clean, way
