"""Which files a search sees, and in which order."""

import os
import subprocess
import time

import pytest

from moorage.host.file_search.fuzzy import best_matches
from moorage.host.file_search.walk import walk

PATHS = [
    "src/",
    "src/main.py",
    "src/domain.py",
    "docs/maintenance/notes.md",
    "src/my_api_index.py",
    "web/UserProfileView.tsx",
    "web/upvote.ts",
    "Café/İx.md",
]
IGNORED = "# note\n*.log\n!keep.log\n/top\nbuild/\ndoc/**/*.tmp\n**/deep/x\nall/**\n"
IGNORED += "[a-c]?.o\n[!a]z\n\\#hash\ntrail  \n*a*b*c\n[z-a]\n"
IGNORED += "v[[:digit:]]\nw[![:upper:]_]\nx[[:punct:]]\ny[\\]]\n"


@pytest.mark.parametrize(
    ("query", "expected", "letters"),
    [
        ("main", ["src/main.py", "src/domain.py", "docs/maintenance/notes.md", "src/my_api_index.py"], [4, 5, 6, 7]),
        ("UPView", ["web/UserProfileView.tsx"], [4, 8, 15, 16, 17, 18]),
        ("dom src", ["src/domain.py"], [0, 1, 2, 4, 5, 6]),
        ("./src/ma", ["src/main.py", "src/my_api_index.py", "src/domain.py"], [0, 1, 2, 3, 4, 5]),
        ("cafe\u0301/ix", ["Café/İx.md"], [0, 1, 2, 3, 4, 5, 6]),
    ],
)
def test_the_likeliest_file_comes_first_with_its_letters(query, expected, letters):
    found = best_matches(query, PATHS, 50, lambda: False)
    assert ([each.path for each in found], found[0].indices) == (expected, letters)


def test_a_walk_ignores_what_git_ignores(tmp_path):
    names = """a.log keep.log top sub/top build/x sub/build doc/a/b/c.tmp doc/c.tmp c.tmp sub/deep/x all/a/b
    b1.o d1.o az bz #hash trail 1a2b3c cba sub/own.log sub/mine secret v1 vd wA w_ wa x+ xa y] ya"""
    for name in names.split():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    env = {"HOME": str(tmp_path), "PATH": os.environ["PATH"]}
    subprocess.run(["git", "init", "-q", tmp_path], check=True, env=env)
    (tmp_path / ".gitignore").write_text(IGNORED)
    (tmp_path / ".git/info/exclude").write_text("secret")
    (tmp_path / "sub/.gitignore").write_bytes(b"\xef\xbb\xbfmine\r\n!own.log\r\n")
    (tmp_path / "sub/loop").symlink_to(tmp_path)
    for root in (tmp_path, tmp_path / "sub"):
        listed = subprocess.check_output(["git", "ls-files", "-o", "--exclude-standard"], cwd=root, env=env, text=True)
        assert {path for path in walk(str(root), env, 1000, lambda: False) if path[-1] != "/"} == set(listed.split())
    assert len(walk(str(tmp_path), env, 5, lambda: False)) <= 5


def test_awkward_patterns_and_many_paths_take_little_time(tmp_path):
    (tmp_path / ".gitignore").write_text("*a" * 30 + "*b\n" + "**/a/" * 30 + "b")
    (tmp_path / ("a/" * 60) / ("a" * 200)).mkdir(parents=True)
    paths = [f"package{n % 100}/module{n}/handler_{n}.py" for n in range(100_000)]
    began = time.process_time()
    assert len(walk(str(tmp_path), {"HOME": str(tmp_path)}, 1000, lambda: False)) == 62
    assert best_matches("hand77", paths, 50, lambda: False)[0].path == "package77/module77/handler_77.py"
    assert time.process_time() - began < 5
