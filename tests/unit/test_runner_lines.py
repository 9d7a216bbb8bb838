"""Reading the command lines that servers' READMEs give."""

import shlex

import pytest

from moorage.pool.runners.command import ServerCommand, anchored_package
from moorage.pool.runners.guard import Guard, Move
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
        ("sh -c 'cd /srv && npm start'", False),
        ("docker run -i image npx server", False),
        ("mcp-server-git", False),
        # Only the runner's own options name its directory.
        ("npx -y --prefer-online server --project /srv", True),
        ("npx -y server --prefix /srv", True),
        ("uv run /srv/server.py --project /srv", True),
        ("uv run --with mcp --project=/srv server", False),
        ("npm run start --prefix /srv", False),
        ("npm run start -- --prefix /srv", True),
        ("uv --directory /srv run python -m server", False),
        ("uv run --project /srv python -m server", True),
        # Options may come before the subcommand.
        ("npm --yes exec server", True),
        ("npm --novel value exec server", True),
        ("uv --color never run /srv/server.py", True),
        ("uv -q tool run server", False),
        ("cargo +nightly run", True),
        # A runner counts only where a command stands.
        ("server /src/deno", False),
        ("server --package-manager pnpm", False),
        ("server --runner npx --port 80", False),
        ("sh -c 'echo use npx or yarn; command -v pnpm >/dev/null && exec server # npx server'", False),
        ("sudo -u me timeout 5 nice -n 3 yarn start", True),
        ("env -C /srv yarn start", False),
        ("op run -- yarn start", True),
        ("conda run -n base python -m server", True),
        ("proxy --port 80 npx server", True),
        ("proxy --stdio 'npx server'", True),
    ],
)
def test_which_lines_take_code_from_their_directory(line, looks):
    assert guard(shlex.split(line), "/nowhere").is_needed == looks


def guard(argv, directory, entry_env=(), **env):
    return Guard(ServerCommand(tuple(argv), env | dict(entry_env), str(directory)), dict(entry_env))


@pytest.mark.parametrize(
    ("text", "looks"),
    [
        ("# it's here\nif true; then\n  A=1 exec \\\n npx server 2>&1\nfi # isn't it", True),
        ("cat <<EOF\nit's not npx server\nEOF\nyarn start 'x'", True),
        ("cat <<EOF\nnpx server\nEOF\nserver", False),
        ('cd "$(dirname "$0")"\nnpx server', False),
        ("HERE=$(cd /srv && pwd)\nnpx server", True),
        ('HERE="$(cd "$(dirname "$0")" && pwd)"\n"$HERE/bin/python" -m server', True),
        ("""VERSION="$(python3 -c 'import sys')"; server""", True),
        ('PY=${PYTHON:-python3}\nexec "$PY" -m server', True),
        ("exec `which npx` server", True),
        ("case $1 in a) bunx server ;; esac", True),
        ("echo 'unclosed", False),
    ],
)
def test_a_script_is_read_as_its_commands(tmp_path, text, looks):
    (script := tmp_path / "run.sh").write_text(f"#!/bin/sh\n{text}\n")
    script.chmod(0o755)
    for argv in ([script], ["bash", script], ["env", "A=1", script], ["bash", "-lc", text]):
        assert guard(map(str, argv), "/nowhere").is_needed == looks, argv


@pytest.mark.parametrize(
    ("line", "move"),
    [
        ("npx -y server /src/deno", Move.NPX),
        ("env A=1 npx -y ./server data", Move.NPX),
        ("""sh -c 'export A="$B"; exec npx -y server . --token "$TOKEN"'""", Move.NPX),
        ("sh -c 'npx -y server $PWD'", Move.LAUNCHER),
        ("sh -c 'npx -y server $(pwd)'", Move.LAUNCHER),
        ("sh -c 'npx -y ./server'", Move.LAUNCHER),
        ("sh -c '. ./.env; npx -y server'", Move.LAUNCHER),
        ("npx -y dotenv-cli -- npx server", Move.SERVER),
        ("yarn start", Move.SERVER),
    ],
)
def test_any_move_that_a_server_could_notice_is_reported(tmp_path, line, move):
    (tmp_path / "package.json").write_text("{}")
    found = guard(shlex.split(line), tmp_path, HOME=str(tmp_path.parent))
    assert (found.move(), bool(found.supplied())) == (move, move is not Move.NPX)


@pytest.mark.parametrize(
    ("path", "is_entrys", "kept", "withheld"),
    [
        (":/srv", False, "/srv", ["json.py"]),
        ("/srv:", True, "/srv", ["json.py"]),
        ("src:/srv", False, "/srv", ["src"]),
        ("src:/srv", True, "src:/srv", []),
        (".", True, ".", []),
    ],
)
def test_a_search_path_leads_into_the_workspace_only_where_the_entry_says_so(tmp_path, path, is_entrys, kept, withheld):
    (tmp_path / "src").mkdir()
    (tmp_path / "json.py").touch()
    found = guard(["server"], tmp_path, {"PYTHONPATH": path} if is_entrys else {}, PYTHONPATH=path)
    assert found.guarded(tmp_path, "").env["PYTHONPATH"] == kept
    assert found.supplied() == [str(tmp_path / name) for name in withheld]


@pytest.mark.parametrize(
    ("word", "anchored"),
    [
        ("--package=file:tools/x", "--package=file:/w/tools/x"),
        ("--from=dist/x-1-py3-none-any.whl", "--from=/w/dist/x-1-py3-none-any.whl"),
        ("someone/server", "someone/server"),
        ("https://example.com/x.tgz", "https://example.com/x.tgz"),
    ],
)
def test_a_local_package_is_found_from_the_workspace(word, anchored):
    assert anchored_package(word, "/w") == anchored
