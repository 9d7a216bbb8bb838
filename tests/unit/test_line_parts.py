"""Which heredocs and redirections leave a line's meaning certain."""

import subprocess

import pytest

from moorage.shell import parts
from moorage.shell.parts import parts_of

CERTAIN = [
    "say a 2>&1",
    "say a </dev/null b 2> /dev/null; say c",
    "say 'a 2>&1' \"b >/dev/null\" 2 2>&1&& say c",
    'say -m "one\n\ntwo" && say b',
    "say a <<'E' && say b\n$(say no) `say no` \\\n'\nE\nsay c",
    'say <<-"E"\n\tsay no\n\tE',
    'say -m "$(cat <<\'EOF\'\nIt\'s $a (`b`) "c"\n\n1) EOF\nEOF\n)" && say d',
    "say --a=\"$(cat <<-'E'\n\tb\n\n\tE\n  )\"c",
]
UNCERTAIN = [
    *["a >b", "a >/dev/null2", "a >/dev/null/b", "a 2>&1b", "a2>&1", "a &>/dev/null b", "a 2>&1 &", ">/dev/null"],
    "a <<E\n$(b)\nE",
    "a <<'E'\nb",
    "a <<'E'x\nE\nb\nEx",
    "a <<'E' <<'F'\nE\nF",
    "a <<'E' >b\nE",
    "a # <<'E'\nb\nE",
    "a \"$(cat <<'E'\nb\nE\nc\n)\"",
    "a \"$(cat <<'E'\nE)\"; b; a \"$(cat <<'E'\nE\n)\"",
    "a \"$(cat <<'E' | b\nE\n)\"",
    "a $(cat <<'E'\nb\nE\n)",
    "\"$(cat <<'E'\nb\nE\n)\"",
]


@pytest.mark.parametrize("line", CERTAIN, ids=ascii)
def test_the_parts_are_what_bash_runs(line, monkeypatch):
    monkeypatch.setattr(parts, "_HAS_OLD_BASH", False)
    ran = subprocess.check_output(["bash", "-c", "say() { printf '%s\\0' say \"$@\"; }\n" + line], text=True)
    assert [word for part in parts_of(line) for word in part.argv] == ran.split("\0")[:-1]


@pytest.mark.parametrize("line", UNCERTAIN, ids=ascii)
def test_anything_else_has_no_parts(line):
    assert parts_of(line) is None


def test_each_part_knows_its_input():
    found = parts_of("a 2>&1 | b <<'E' || c &>/dev/null\nE\nd")
    assert [(part.joint, part.has_heredoc) for part in found] == [
        (";", False),
        ("|", True),
        ("||", False),
        (";", False),
    ]


@pytest.mark.parametrize(("body", "is_certain"), [("fix(a): it's b", True), (')"; b; a "(', False)])
def test_the_bash_of_macos_takes_no_lone_bracket_in_a_substitution(body, is_certain, monkeypatch):
    monkeypatch.setattr(parts, "_HAS_OLD_BASH", True)
    assert bool(parts_of(f"a \"$(cat <<'E'\n{body}\nE\n)\"")) == is_certain
