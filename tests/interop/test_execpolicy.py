"""`.rules` files mean here what they mean to `codex execpolicy check`."""

import json
import shlex
import subprocess

import pytest
from interop.conftest import OFFLINE_CODEX

from moorage.config.rule_files.evaluator import evaluate

RULES = """
def forbid(*words, **more):
    prefix_rule(pattern = list(words), decision = "forbidden", **more)

[forbid(name, justification = f"not {name}") for name in "rm shred".split()]
forbid("git", "push", ["-f", "--force"], match = ["git push -f a", ["git", "push", "--force"]],
    not_match = ["git push"])
prefix_rule(["git", ["push", "pull"]], "prompt")
prefix_rule(pattern = [["git", "hg"]])
prefix_rule(pattern = ["/opt/tool", "a b"], match = ["/opt/tool 'a b' c"])
host_executable(name = "git", paths = ["/bin/git"])
host_executable(name = "git", paths = ["/usr/bin/git"])
"""
SAME = """git|git status|git push|git pull a|git push -f|git push a -f|hg push|rm|rm -r a|rmdir a|shred a|/bin/rm a
Git|ls|/usr/bin/git log|/usr/bin/git push --force|/bin/git log|/opt/tool 'a b'|/opt/tool a b|tool 'a b'|echo rm"""
STRICTER = "/bin/git push|/tmp/hg log"
FILES = [
    "",
    "# nothing",
    "prefix_rule(",
    "unknown()",
    "print(1)",
    'fail("no")',
    "while True: pass",
    'load("a.rules", "a")',
    'a: str = "a"\nprefix_rule([a])',
    'if True:\n    prefix_rule([(lambda: "a")()])',
    "prefix_rule([])",
    "prefix_rule([[]])",
    "prefix_rule([1])",
    'prefix_rule("a")',
    'prefix_rule([["a", ["b"]]])',
    'prefix_rule(["a"], decision = "deny")',
    'prefix_rule(["a"], decision = None)',
    'prefix_rule(["a"], justification = " ")',
    'prefix_rule(["a"], other = 1)',
    'prefix_rule(["a"], match = ["b"])',
    'prefix_rule(["a"], match = [""])',
    'prefix_rule(["a"], match = ["a \'"])',
    'prefix_rule(["a"], match = "a")',
    'prefix_rule(["a"], match = ["/bin/a"])',
    'prefix_rule(["a"], match = ["/bin/a"])\nhost_executable("a", ["/opt/a"])',
    'prefix_rule(["a"], not_match = ["a b"])',
    'host_executable("a", [])',
    'host_executable("a", ["~/a"])',
    'host_executable("a", ["bin/a"])',
    'host_executable("a", ["/bin/b"])',
    'host_executable("b/a", ["/b/a"])',
    *(
        f'network_rule("{host}", "http", "allow")'
        for host in ("A.test.:1", "[::2]:1", "::2", "[::2]a", "*.a", "a/b", "", "a b")
    ),
    *(f'network_rule("a", "{protocol}", "deny")' for protocol in ("https", "https_connect", "socks5_udp", "ftp")),
    *(f'network_rule("a", "http", "{decision}")' for decision in ("prompt", "forbidden", "no")),
    'network_rule("a", "http")',
]


@pytest.fixture
def check(native_codex, tmp_path):
    (tmp_path / "config.toml").write_text(OFFLINE_CODEX)

    def run(text, *argv):
        (file := tmp_path / "a.rules").write_text(text)
        command = [native_codex, "execpolicy", "check", "--resolve-host-executables", "--rules", file, "--", *argv]
        return subprocess.run(command, env={"HOME": tmp_path, "CODEX_HOME": tmp_path}, capture_output=True, timeout=60)

    return run


def decisions(check, lines):
    """Gives moorage's decision and Codex's for each line."""
    rules, found = evaluate("a.rules", RULES), {}
    for line in lines.replace("\n", "|").split("|"):
        argv = tuple(shlex.split(line))
        ours = rule.decision if (rule := rules.objection([argv])) else "allow" if rules.allows(argv) else None
        found[line] = ours, json.loads(check(RULES, *argv).stdout).get("decision")
    return found


def test_the_decisions_are_codexs(check):
    assert {line: pair for line, pair in decisions(check, SAME).items() if pair[0] != pair[1]} == {}


def test_a_path_that_is_not_listed_is_restricted_by_its_name_but_not_allowed_by_it(check):
    assert list(decisions(check, STRICTER).values()) == [("prompt", None), (None, "allow")]


def test_the_same_files_load(check):
    ours = {text: not isinstance(evaluate("a.rules", text), str) for text in FILES}
    assert ours == {text: check(text, "a").returncode == 0 for text in FILES}
