"""Reading the command lines that servers' READMEs give."""

import pytest

from moorage.pool.runners.guard import looks_in_directory
from moorage.pool.runners.lines import package_line, python_line


@pytest.mark.parametrize(
    ("line", "package", "args", "is_pinned"),
    [
        ("npx -y @playwright/mcp@latest --headless", "@playwright/mcp", "--headless", False),
        ("/opt/node/bin/npx --yes -- firecrawl-mcp@3.26.0 -y", "firecrawl-mcp", "-y", True),
        ("npx -y server@^1.2.3", "server", "", False),
        ("npx -y server@1", "server", "", False),
        ("npx -y --package=task-master-ai task-master-ai", "task-master-ai", "", False),
        ("npx -p a@1.0.0 -p b serve x", "a", "x", False),
        ("npx -y ./folder x", None, "x", False),
        ("npx -y github:someone/server", None, "", False),
        ("uvx Mcp_Server.Git --repository .", "mcp-server-git", "--repository .", False),
        ("uvx -p 3.12 --from serena-agent[all]==2.1 serena start", "serena-agent", "start", True),
        ("uvx --with mcp<2 mcp-server-sqlite==2025.4.25", "mcp-server-sqlite", "", False),
        ("uvx --from git+https://example.com/serena serena", None, "", False),
        ("uv tool run mcp-server-time@2026.1.1", "mcp-server-time", "", True),
    ],
)
def test_a_package_line_is_split_where_the_servers_arguments_begin(line, package, args, is_pinned):
    found = package_line(line.split())
    assert (found.package, " ".join(found.args), found.is_pinned) == (package, args, is_pinned)


@pytest.mark.parametrize(
    "line",
    ["npx", "npx -y", "npx -c serve", "uvx --isolated x", "uvx --env-file .env x", "uvx ./x", "uv run x", "node x"],
)
def test_any_other_form_is_not_understood(line):
    assert package_line(line.split()) is None


def test_pythons_own_options_end_at_the_module():
    found = python_line(["python3.12", "-uW", "error", "-Bm", "a.b", "-m", "c"])
    assert found == (("python3.12", "-u", "-W", "error", "-B"), "a.b", None, ("-m", "c"))


@pytest.mark.parametrize(
    ("line", "looks"),
    [
        ("env A=1 /usr/bin/python3 -m server", True),
        ("python -I -m server", False),
        ("python server.py -m x", False),
        ("bunx server", True),
        ("pnpm dlx server", True),
        ("node --import tsx /srv/server.ts", True),
        ("node --import=/srv/hook.mjs /srv/server.js -p 80", False),
        ("uv run --with mcp server.py", True),
        ("uv --directory /srv run server.py", False),
        ("uv run --project /srv server", False),
        ("sh -c cd /srv && npm start", False),
        ("docker run -i image npx server", False),
        ("mcp-server-git", False),
    ],
)
def test_which_lines_take_code_from_their_directory(line, looks):
    assert looks_in_directory(tuple(line.split())) == looks
