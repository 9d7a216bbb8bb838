"""Which lines the user's rules allow, inside the sandbox and outside it."""

from types import SimpleNamespace

import pytest

from moorage.config.rules import Rule
from moorage.domain.command_rules import CommandRules, PrefixRule
from moorage.domain.settings import Sandbox
from moorage.tools.permits import is_allowed

STORED = [
    *(Rule("", tuple(words.split()), unconfined=True) for words in ("pip install", "git commit")),
    Rule("", ("python3",), "nothing", unconfined=True),
    Rule("", ("cd", "nested"), "operands", unconfined=True),
    Rule("", ("mkdir",)),
]
WRITTEN = CommandRules((PrefixRule((("gh",), ("pr", "issue")), "allow"),), executables=(("gh", ("/usr/bin/gh",)),))
ANYWHERE = [
    "pip install a 2>&1 | tail -n 5",
    "pip install a >/dev/null && echo done; ls -la; cat notes | grep -i a",
    "cd sub && pip install a",
    'git commit -m "one\n\ntwo" && git status --short && git log --oneline -3',
    "git commit -F - <<'E'\nit's $(a)\nE",
    "git commit -m \"$(cat <<'E'\nit's $(a)\nE\n)\"",
    "gh pr view && /usr/bin/gh issue list && python3",
]
ONLY_INSIDE = [
    "mkdir a",
    "cd nested && git commit",
    "cd link && git commit",
    "pip install a; cd nested; git commit",
    "pip install a && cat secret",
    "pip install a && cat s*",
    "pip install a && grep -r a .",
    "pip install a && rg a",
    "pip install a && git diff",
    "pip install a && git status -vv",
]
NOWHERE = [
    "ls",
    "pip install a > b",
    "pip install a && touch b",
    "pip install a | tee b",
    "pip install *",
    "git commit -F - <<E\n$(a)\nE",
    "python3 <<'E'\nprint(1)\nE",
    "echo 'print(1)' | python3",
    "cd / && pip install a",
    "cd nested && git commit && git status",
    "./gh pr view",
    "/opt/gh pr view",
]


@pytest.mark.parametrize(
    ("lines", "expected"), [(ANYWHERE, (True, True)), (ONLY_INSIDE, (True, False)), (NOWHERE, (False, False))]
)
def test_what_is_allowed(tmp_path, lines, expected):
    (tmp_path / "nested" / ".git").mkdir(parents=True)
    (tmp_path / "link").symlink_to("nested")
    context = SimpleNamespace(
        project=tmp_path,
        policy=SimpleNamespace(command_rules=WRITTEN, has_full_access=False, sandbox=Sandbox("read-only"), cwd=""),
        confiner=SimpleNamespace(confinement=lambda *_: SimpleNamespace(may_read=lambda path: "/secret" not in path)),
    )

    def allowed(line):
        return tuple(is_allowed(context, STORED, line, str(tmp_path), unconfined=each) for each in (False, True))

    assert {line: allowed(line) for line in lines} == dict.fromkeys(lines, expected)
