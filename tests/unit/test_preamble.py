"""What the preamble says of instructions, imports and the machine."""

import subprocess
from datetime import UTC, datetime, timedelta

import pytest

from moorage.agent import surroundings
from moorage.agent.context import BASE_INSTRUCTIONS
from moorage.config.doc_imports import imports_in
from moorage.config.project_docs import read_project_docs
from moorage.domain.builtin_tools import BUILTIN_TOOLS
from moorage.files.guarded import anything


@pytest.fixture
def read(tmp_path):
    def read(files, budget=1000, may_read=anything, **options):
        for name, text in ({"repo/.git/HEAD": ""} | files).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        places = [tmp_path / "home"], tmp_path / "repo"
        docs, warnings = read_project_docs(*places, budget, may_read, user_home=str(tmp_path), **options)
        return [str(doc.path.relative_to(tmp_path)) for doc in docs], warnings

    return read


@pytest.mark.parametrize(
    ("text", "paths"),
    [
        ("@a.md\n- see @b/c.md, and (@d.md#top). **@e**", ["a.md", "b/c.md", "d.md", "e"]),
        (r"@my\ notes.md", ["my notes.md"]),
        ("me@example.com `@a.md` ``x ` @b.md`` <!-- @c.md\n@d.md --> @e.md", ["e.md"]),
        ("````\n```\n@a.md\n````\n@b.md\n~~~py\n@c.md", ["b.md"]),
        ("```x``` @a.md\n@b.md", ["a.md", "b.md"]),
    ],
)
def test_what_counts_as_an_import(text, paths):
    assert [bare for _, bare in imports_in(text)] == paths


def test_imports_start_from_their_file_and_each_is_read_once(read):
    files = {
        "repo/CLAUDE.md": "Ask @alice.\r\n@docs/a.md\r\n@gone.md @docs".encode("utf-16"),
        "repo/docs/a.md": "\ufeff@b.md. @../CLAUDE.md",
        "repo/docs/b.md": "@a.md",
    }
    found, (warning,) = read(files)
    assert found == list(files) and "gone.md" in warning


def test_imports_are_bounded_in_depth_number_and_size(read):
    found, (warning,) = read({"repo/AGENTS.md": "@0", **{f"repo/{n}": f"@{n + 1}" for n in range(9)}})
    assert len(found) == 6 and "5 deep" in warning
    many = {"repo/AGENTS.md": " ".join(f"@{n}" for n in range(120))}
    found, warnings = read(many | {f"repo/{n}": "x" for n in range(120)})
    assert len(found) == 101 and "at most 100" in warnings[0]
    found, warnings = read(many | {f"repo/{n}": "x" * 1000 for n in range(120)})
    assert len(found) == 5 and "too long together" in warnings[0]


def test_a_repository_imports_only_from_inside_itself(read, tmp_path):
    (tmp_path / "repo").mkdir()
    (tmp_path / "repo/link").symlink_to(tmp_path / "secret")
    ways = f"@../secret @~/secret @{tmp_path}/secret @link"
    found, warnings = read({"secret": "x", "repo/AGENTS.md": ways, "repo/more": ways, "home/AGENTS.md": "@~/repo/more"})
    assert found == ["home/AGENTS.md", "repo/more", "repo/AGENTS.md"]
    assert len(warnings) == 2 and all("only from inside its project" in each for each in warnings)


def test_the_users_file_imports_what_the_policy_allows_and_markdown_beside_it(read):
    files = dict.fromkeys(["notes", "hidden", "home/style.md", "home/denied.md", "home/auth.json"], "x")
    found, warnings = read(
        files | {"home/AGENTS.md": "@~/notes @~/hidden @style.md @denied.md @auth.json"},
        may_read=lambda path: path.endswith("notes"),
        not_denied=lambda path: not path.endswith("denied.md"),
    )
    assert found == ["home/AGENTS.md", "notes", "home/style.md"] and len(warnings) == 3


@pytest.mark.parametrize(
    ("zone", "hours"), [("<+14>-14", 14), ("AAA12", -12), (":Etc/GMT+12", -12), ("", 0), ("../no zone", 0), ("/", 0)]
)
def test_the_date_is_that_of_the_clients_zone(zone, hours):
    assert surroundings._zone(zone.removeprefix(":")).utcoffset(datetime.now(UTC)) == timedelta(hours=hours)
    before, said, after = datetime.now(UTC), surroundings.today({"TZ": zone}), datetime.now(UTC)
    assert said in [f"Today is {(each + timedelta(hours=hours)).date()}." for each in (before, after)]


def test_only_what_exists_is_named(tmp_path):
    (tmp_path / "grep").touch(0o755)
    assert surroundings.machine({"PATH": str(tmp_path)}).endswith("sh. To search files, you have grep.")
    assert not [name for each in BUILTIN_TOOLS.values() for name in each.names if name in BASE_INSTRUCTIONS]


def test_the_state_of_git_comes_from_its_files(tmp_path):
    def git(line):
        argv = ["git", "-c", "user.name=a", "-c", "user.email=a@b", *line.split()]
        return subprocess.run(argv, cwd=tmp_path, check=True, capture_output=True, text=True).stdout

    def said(folder="", not_denied=anything):
        return surroundings.git_state(str(tmp_path / folder), not_denied)[0]

    assert "not in a git repository" in said()
    git("init -b fix/café")
    git("commit --allow-empty -m one")
    git("worktree add --detach other")
    assert "on the branch fix/café." in said() and f"detached at {git('rev-parse HEAD')[:12]}." in said("other")
    assert "café" not in said(not_denied=lambda _: False)
    (tmp_path / ".git/MERGE_HEAD").touch()
    (tmp_path / "token").write_text("a" * 64)
    (tmp_path / ".git/HEAD").unlink()
    (tmp_path / ".git/HEAD").symlink_to(tmp_path / "token")
    assert "in the middle of a merge" in said() and "aaaa" not in said()
