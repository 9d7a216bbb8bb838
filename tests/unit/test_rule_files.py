"""What a `.rules` file declares, and which lines its restrictions catch."""

import asyncio

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from moorage.config.layers import Layer
from moorage.config.rule_files import loader
from moorage.config.rule_files.evaluator import evaluate
from moorage.config.rule_files.files import find_rule_files
from moorage.config.rule_files.required import required_rules
from moorage.domain.errors import ConfigError
from moorage.shell.survey import TooIntricateError, commands_in

TEAM = """
for word in ["rm", "shred"]:
    prefix_rule([word], "forbidden", justification = f"{word} loses data", match = [word + " a", ["/bin/" + word]])
prefix_rule(pattern = ["git", ["push", "pull"]], decision = "prompt", not_match = ["git status"])
prefix_rule(pattern = ["git"])
host_executable(name = "git", paths = ["/home/a/bin/git"])
network_rule(host = "A.test.:443", protocol = "https", decision = "allow")
network_rule(host = "[::2]:80", protocol = "http", decision = "deny")
"""


def table(text):
    return [case.strip().replace("⏎", "\n") for line in text.strip().splitlines() for case in line.split(" ¦ ")]


CAUGHT = table(r"""
    rm a ¦ ls && rm a ¦ ls | rm a ¦ ls & rm a ¦ (rm a) ¦ { rm a; } ¦ ! rm a ¦ ls⏎rm a ¦ A=1 rm a ¦ >b rm a ¦ 2>&1 rm a
    /bin/rm a ¦ ./rm a ¦ \rm a ¦ r''m a ¦ "rm" a ¦ $'\x72m' a ¦ r\⏎m a ¦ $nothing rm a ¦ rm $a ¦ rm * ¦ ls # a \⏎rm a
    echo $(rm a) ¦ echo "a $(ls; rm a)" ¦ echo `rm a` ¦ echo `echo \`rm a\`` ¦ cat <(rm a) ¦ ls > >(rm a) ¦ a=$(rm a)
    echo ${a:-$(rm a)} ¦ echo ${a// #/}; rm a ¦ echo $((1<<2))⏎rm a ¦ echo "$(case a in a) rm a;; esac)" ¦ ls a#b; rm a
    if a; then rm a; fi ¦ for a in b; do rm $a; done ¦ while rm a; do b; done ¦ f() { rm a; } ¦ function f { rm a; }
    cat <<E⏎$(rm a)⏎E ¦ cat <<'E'⏎it's⏎E⏎rm a ¦ cat <<E | rm a⏎E ¦ sh <<'E'⏎rm a⏎E ¦ bash <<< 'rm a' ¦ echo rm a | sh
    bash -c 'rm a' ¦ sh -ec "ls; bash -lc 'rm a'" ¦ bash -o pipefail -c -- 'rm a' ¦ eval "rm a" ¦ trap 'rm a' EXIT
    env rm a ¦ env -i -u B A=1 rm a ¦ env -S 'rm a' ¦ sudo -u root rm a ¦ sudo --user root rm a ¦ command rm a
    timeout -s 9 5 rm a ¦ timeout --foreground 5 rm a ¦ nice -n 5 nohup rm a ¦ time rm a ¦ time { rm a; } ¦ exec rm a
    ls | xargs -0 -n1 rm ¦ xargs -I {} rm {} ¦ find . -exec rm {} \; ¦ flock a -c 'rm a' ¦ uv run rm a ¦ watch 'rm a'
    git push && rm a ¦ rm 'a
""")
ASKED = table("git push ¦ git pull -r ¦ git -C a -c b=c --no-pager push ¦ git >a push ¦ /usr/bin/git 'push'")
LEFT = table(r"""
    echo rm a ¦ echo 'a; rm b' ¦ echo "\$(rm a)" ¦ ls # ; rm a ¦ git rm a ¦ rmdir a ¦ cat > rm ¦ command -v rm
    cat <<'E'⏎rm a⏎$(rm a)⏎E ¦ cat <<E⏎rm a⏎E ¦ xargs -0 git rm ¦ sudo docker rm a ¦ bash -c 'echo $0' rm ¦ git log push
    git commit -m "$(cat <<'E'⏎rm a)⏎E⏎)" ¦ echo rm a; sh script ¦ for rm in a; do ls; done
""")


@pytest.mark.parametrize(("lines", "decision"), [(CAUGHT, "forbidden"), (ASKED, "prompt"), (LEFT, None)])
def test_which_lines_a_restriction_catches(lines, decision):
    rules = evaluate("team.rules", TEAM)
    found = {line: getattr(rules.objection(commands_in(line)), "decision", None) for line in lines}
    assert found == dict.fromkeys(lines, decision)


@pytest.mark.parametrize(
    "line", ["$(" * 999, "${" * 999, '"${' * 999, "(" * 999, "eval " * 999, "env " * 30_000], ids=len
)
def test_a_line_that_is_nested_too_deeply_is_not_taken_for_harmless(line):
    with pytest.raises(TooIntricateError):
        commands_in(line)


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from([*" \n'\"\\$`;&|()<>{}#=-a\ud800", "<<", "env ", "sh ", "-c ", "git "]), max_size=20))
def test_any_text_can_be_surveyed(pieces):
    assert all(commands_in("".join(pieces)))


def test_what_a_file_declares():
    rules = evaluate("team.rules", TEAM)
    assert rules.objection([("shred",)]).justification == "shred loses data"
    assert [rules.allows((each, "log")) for each in ("git", "/home/a/bin/git", "/tmp/git")] == [True, True, False]
    assert rules.hosts == (("a.test", True), ("::2", False))
    assert (rules + evaluate("b", 'network_rule("a.test", "http", "prompt")')).hosts == (("::2", False),)


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ('\nprefix_rule(["a"] "SECRET"', "line 2: "),
        ('prefix_rule(["a"], decision="deny")', "line 1: decision must be one of: allow, prompt, forbidden"),
        ('prefix_rule(["a"], decison="prompt")', "decison"),
        ('prefix_rule("rm -r")', "pattern must be a list"),
        ('prefix_rule(["a"], match=["b"])', "`b` is in match, but does not match"),
        ('network_rule("*.test", "http", "deny")', "wildcard"),
        ('host_executable("a", ["bin/a"])', "absolute"),
        ('load("other.rules", "a")', "line 1: "),
    ],
)
def test_a_fault_is_named(text, fault):
    assert fault in evaluate("a.rules", text)


def load(top, files):
    for name, text in files.items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_text(text)
    found = find_rule_files([top / "home", top / "codex"], str(top / "repo" / "sub"))
    return asyncio.run(loader.RuleLoader().load(found))


def test_a_projects_files_only_restrict_and_a_new_repository_sheds_none(tmp_path):
    files = {"repo/.git/HEAD": "", "repo/sub/.git/HEAD": "", "repo/.codex/rules/team.rules": TEAM}
    rules, faults = load(tmp_path, files | {"codex/rules/a.rules": 'prefix_rule(["ls"])', "home/rules/notes": "("})
    assert (faults, rules.allows(("ls",)), rules.allows(("git",)), rules.executables) == ([], True, False, ())
    assert rules.objection([("rm",)]) and rules.hosts == (("::2", False),)


def test_a_file_that_cannot_be_loaded_is_named_and_costs_no_other(tmp_path):
    (folder := tmp_path / "repo" / "sub" / ".codex" / "rules").mkdir(parents=True)
    (folder / "link.rules").symlink_to(tmp_path / "secret")
    greedy = 'a = "a" * 2000000000'
    rules, faults = load(tmp_path, {"secret": "SECRET", "home/rules/a.rules": greedy, "home/rules/b.rules": TEAM})
    assert "a.rules cannot be loaded: it needs more than" in faults[0] and "leaves the repository" in faults[1]
    assert rules.objection([("rm",)])


def test_evaluation_has_a_deadline(tmp_path, monkeypatch):
    monkeypatch.setattr(loader, "DEADLINE_SECONDS", 0.2)
    endless = "for a in range(2000000000):\n    for b in range(2000000000):\n        pass"
    assert "not evaluated in 0.2 s" in load(tmp_path, {"home/rules/a.rules": endless}).faults[0]


def test_an_administrators_rules_add_up_and_can_only_restrict():
    def layer(decision, *pattern):
        return Layer("requirements.toml", {"rules": {"prefix_rules": [{"pattern": pattern, "decision": decision}]}})

    rules = required_rules([layer("forbidden", {"token": "rm"}), layer("prompt", {"any_of": ["git", "hg"]})])
    assert [rules.objection([(each,)]).decision for each in ("rm", "hg")] == ["forbidden", "prompt"]
    for faulty in (layer("allow", {"token": "rm"}), layer("prompt", {}), layer("prompt")):
        with pytest.raises(ConfigError, match=r"requirements\.toml"):
            required_rules([faulty])
