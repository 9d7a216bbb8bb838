"""Which lines change git's data, and where."""

import pytest

from moorage.shell.git import git_use


@pytest.mark.parametrize(
    "line",
    [
        *("git status", "git stash list", "git branch -a", "git branch --list 'a*'", "git tag", "git rebase main"),
        *("echo git add", "cat > notes <<EOF\ngit add .\nEOF", "git", "git branch -m a b", "git switch -t o/a"),
    ],
)
def test_other_lines_are_left_alone(line):
    assert git_use(line, "/w") is None


@pytest.mark.parametrize(
    ("line", "directory", "has_other_git", "is_all"),
    [
        ("git add -A && git commit -m x 2>&1 | tail -3", "/w", False, True),
        ("cd sub && git branch -d old", "/w/sub", False, True),
        ("git -c user.name=a -C sub commit", "/w/sub", False, True),
        ("git -c core.editor=x commit", "/w", False, False),
        ("make > log; git -C sub add log", "/w/sub", False, False),
        ("git commit -m x && git push", "/w", True, False),
        ("git add a; cd sub; git add b", None, False, False),
        ('cd "$DIR" && git add .', None, False, False),
        ("git --git-dir=/x add .", None, False, True),
    ],
)
def test_what_a_line_does(line, directory, has_other_git, is_all):
    use = git_use(line, "/w")
    assert (use.directory, use.has_other_git, use.is_all) == (directory, has_other_git, is_all)
