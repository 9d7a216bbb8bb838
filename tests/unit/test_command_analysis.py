import shlex
import shutil
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from moorage.shell.prefixes import rule_prefixes, what_may_follow
from moorage.shell.read_only import only_reads
from moorage.shell.syntax import MAX_BYTES, MAX_COMMANDS, plain_commands

quick = settings(max_examples=150, derandomize=True, deadline=None, database=None)


def table(text: str) -> list[str]:
    return [case.strip() for line in text.strip().splitlines() for case in line.split(" ¦ ")]


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("a 1 && b || c | d; e\n\nf;", [("a", "1"), ("b",), ("c",), ("d",), ("e",), ("f",)]),
        ("a &&\n\tb", [("a",), ("b",)]),
        ("""a 'b c'"d"e '' f\\ g""", [("a", "b cde", "", "f g")]),
        (r'a "\$x \" \\ \d" "end$"', [("a", '$x " \\ \\d', "end$")]),
        ("a '$(b) > *' 'é\nc'", [("a", "$(b) > *", "é\nc")]),
        ("git diff HEAD~1 HEAD^ --a=b", [("git", "diff", "HEAD~1", "HEAD^", "--a=b")]),
    ],
)
def test_plain_commands(command, expected):
    assert plain_commands(command) == expected


NOT_PLAIN = table(r"""
    ls > a ¦ ls 2>&1 ¦ ls 2>/dev/null ¦ ls <a ¦ ls <<<a ¦ ls |& cat ¦ ls & ¦ ls & ls ¦ (ls) ¦ { ls; } ¦ f() { ls; }
    ls $(a) ¦ ls `a` ¦ ls "$(a)" ¦ ls "`a`" ¦ ls <(a) ¦ ls $a ¦ ls "$a" ¦ ls $'a' ¦ ls $"a" ¦ ls $((1)) ¦ ls "$$"
    A=1 ls ¦ A=1 ¦ A+=1 ¦ export A ¦ ls {a,b} ¦ ls a=~ ¦ ls a=b:~ ¦ ls ''~ ¦ ls ~root ¦ ls =ls ¦ ls ''=ls ¦ ls *(e:a:)
    ! ls ¦ time ls ¦ coproc ls ¦ repeat 2 ls ¦ if a; then b; fi ¦ [[ a ]] ¦ %1 ¦ l* ¦ ~/ls ¦ '' ¦ ls # a ¦ ls ~[a]
    ls 'a ¦ ls "a ¦ ls && ¦ ls | ¦ ; ls ¦ ls ;; ls ¦ ls && ; ls ¦ ls é\; a
""")
ODD = ["", " \n", "ls \\", "l\\\ns", "ls\r", "ls\0", "ls\x0ba", "ls\xa0a", "ls \ud800", "ls '\x1b'", "ls \u202e"]


@pytest.mark.parametrize("command", NOT_PLAIN + ODD, ids=ascii)
def test_anything_else_is_not_understood(command):
    assert (plain_commands(command), only_reads(command)) == (None, False)


@pytest.mark.parametrize("command", table("ls *.py ¦ ls a? ¦ ls [ab] ¦ ls ~ ¦ cat ~/a ¦ wc -l src/*.py"))
def test_globs_and_home_can_read_but_are_not_plain(command):
    assert only_reads(command)
    assert plain_commands(command) is None


def test_size_and_depth():
    assert plain_commands("a " + "b" * (MAX_BYTES - 2))
    assert plain_commands("a " + "b" * (MAX_BYTES - 1)) is None
    assert plain_commands("a " + "é" * (MAX_BYTES // 2)) is None
    assert plain_commands("$(" * 5000 + ")" * 5000) is None
    for joint in ("&&", "|", ";"):
        assert plain_commands(joint.join("a" * MAX_COMMANDS)) == [("a",)] * MAX_COMMANDS
        assert plain_commands(joint.join("a" * (MAX_COMMANDS + 1))) is None


def test_the_parser_loads_on_first_use():
    code = "import sys, moorage.shell.read_only; sys.exit('tree_sitter' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


# The part after the bar is what the prefix leaves out.
PREFIXES = table("""
    git push|origin main ¦ npm run test|-- -u ¦ cargo test|--all ¦ pytest|-x a ¦ python -m pytest|-q ¦ make lint|-j2
    uv run python3.12 -m pytest|a ¦ .venv/bin/ruff check|. ¦ gh pr view|1 ¦ bash -c ls| ¦ python -c 'print(1)'|
    sudo ls a| ¦ env ls a| ¦ xargs ls a| ¦ rm -r a| ¦ /bin/rm a| ¦ curl -s a| ¦ git -c a=b push x| ¦ git reset --hard|
    uv run bash -c ls| ¦ python -m timeit a| ¦ npm exec a b| ¦ npm run --silent a| ¦ make -f a b| ¦ unknown a b|
    .venv/bin/pip install|pytest ruff ¦ npm install|--no-audit ¦ uv pip install|-e . ¦ python3 -m pip install|a
""")


@pytest.mark.parametrize("case", PREFIXES)
def test_rule_prefix(case):
    assert rule_prefixes(case.replace("|", " ")) == [tuple(shlex.split(case.partition("|")[0]))]


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("git add a && git commit -m b && git add c && git status", ["git add", "git commit"]),
        ("cd web && npm install a 2>&1 | tail -3", ["npm install"]),
        ("./deploy now >/dev/null; ls", ["./deploy now"]),
        ("rm -r a && npm install", []),
        ("python3 - <<'E'\nprint(1)\nE", []),
        ("echo ls | sh", []),
        ("git add *.py", []),
    ],
)
def test_a_list_is_offered_the_prefixes_that_it_needs(line, offered):
    assert list(map(shlex.join, rule_prefixes(line))) == offered


def test_only_a_short_prefix_lets_options_follow():
    lines = ("git push", "git push origin main", "rm a")
    assert [what_may_follow(tuple(line.split())) for line in lines] == ["anything", "operands", "nothing"]


READS = table(r"""
    ls -la ¦ cd src && cat a | head -5; pwd ¦ grep -rn "a$" . --include='*.py' ¦ printf '%-9s\n' a ¦ printf %d 1
    rg -nS -g '*.py' -A3 a src ¦ rg -e --pre ¦ rg -- --pre ¦ rg --files --hidden ¦ file -b a ¦ diff -ru a b
    find . -type f \( -name '*.py' -o -mtime -1 \) ! -path './.git/*' -print ¦ tree -aL 2 -I node_modules
    sed -n 1,20p a ¦ sed -n '/^[a-z]/,$p;5q' a ¦ sed -ne 1p -e 3p a ¦ sed 's/a\/b/c/g' a ¦ date -u +%F ¦ date -Iseconds
    sort -t, -k2,2nr a | uniq -c ¦ sort -to a ¦ uniq -f 1 a ¦ git status -sb && cd a ¦ git --no-pager log --oneline -5
    git log -n 3 --format='%h %s' -- a ¦ git diff --stat HEAD~1 ¦ git show HEAD:a ¦ git branch -avv ¦ git ls-files -o
    git branch --list 'a*' ¦ git branch --merged main ¦ git rev-parse --short HEAD ¦ git blame -L1,5 a ¦ git grep -n a
""")
WRITES = table(r"""
    rm a ¦ ./ls ¦ /bin/ls ¦ ls; rm a ¦ ls | tee a ¦ env ls ¦ sort * ¦ find * ¦ rg a * ¦ git diff * ¦ printf * ¦ uniq ~/a
    printf -v PATH a ¦ printf %n PATH ¦ printf %d PATH=1 ¦ printf '%*s' PATH=1 a ¦ printf '\x25n' PATH ¦ printf
    rg --pre a b ¦ rg --pre=a b ¦ rg -nz a ¦ rg --hostname-bin=a b ¦ rg -e -- --pre=a ¦ rg a -g
    find . -delete ¦ find . -exec a ';' ¦ find . -okdir a ';' ¦ find . -fprint a ¦ find . -name a -fls b
    sed -i 1p a ¦ sed -ni 1p a ¦ sed 1p a -i ¦ sed --in 1p a ¦ sed -f a ¦ sed 'w a' ¦ sed '1p;e a' ¦ sed s/a/b/e
    sed 's/a/b/w c' ¦ sed -e 1p -e 'w a' ¦ sed 'w a' -e 1p ¦ sed --expression='w a' 1p ¦ sed 's/[/]/g;s/w a/b/' ¦ sed
    sort -o a ¦ sort -roa ¦ sort --out=a ¦ sort a --output b ¦ sort --compress-program=a ¦ sort -t -- -o a ¦ sort -T a
    uniq a b ¦ uniq - b ¦ uniq a -c ¦ uniq -- a b ¦ uniq --group a b ¦ date -s now ¦ date 01010000 ¦ date -I 01010000
    file -C ¦ file -z a ¦ diff -ul a b ¦ diff --pag a b ¦ tree -o a ¦ tree -Lo 1 a ¦ tree -R -L 1
    git ¦ git push ¦ git -c a=b log ¦ git -C a log ¦ git --git-dir=a log ¦ git -p log ¦ cd a && git status
    git log --output=a ¦ git diff --out a ¦ git diff -U --output=a ¦ git diff --ext-diff ¦ git log --help
    git log --show-signature ¦ git show '--format=%G?' ¦ git grep -nOa b ¦ git blame -- --output=a b
    git branch a ¦ git branch -v a ¦ git branch --color a ¦ git branch -D a ¦ git branch --list -d a ¦ git branch -- a
""")


@pytest.mark.parametrize("command", READS)
def test_reads(command):
    assert only_reads(command)


@pytest.mark.parametrize("command", WRITES)
def test_not_proven(command):
    assert not only_reads(command)


FRAGMENTS = st.sampled_from([*" \t\n'\"\\$`;&|()<>{}[]*?~=#!^%-:,/aé1", "--", " -e ", "''", "\ud800"])
PROGRAMS = st.sampled_from(["", "git ", "git log ", "sed ", "find ", "printf ", "tree -", "rg -", "uv run "])


@quick
@given(PROGRAMS, st.text() | st.lists(FRAGMENTS, max_size=12).map("".join))
def test_no_text_raises(program, text):
    commands = plain_commands(program + text)
    prefixes = rule_prefixes(program + text)
    only_reads(program + text)
    if commands and len(commands) == 1:
        assert [commands[0][: len(prefix)] for prefix in prefixes] == prefixes != []


# Every piece is complete and none substitutes or redirects, so only printf runs even if the parser is wrong.
QUOTED = "a1é \t\n;&|<>()*?[]{}~=#!^%-"
PIECES = st.one_of(
    st.text("ab1é-+=:,./@%~^!", min_size=1, max_size=3),
    st.text(QUOTED + '"\\$`', max_size=3).map("'{}'".format),
    st.lists(st.sampled_from([*QUOTED, "'", r"\\", r"\"", r"\$", r"\`", r"\a", r"\!"]), max_size=3).map(
        lambda parts: '"' + "".join(parts) + '"'
    ),
    st.sampled_from("a ;&|'\"\\$*~=#(").map("\\{}".format),
)
WORDS = st.lists(PIECES, min_size=1, max_size=3).map("".join)
PRINTFS = st.lists(WORDS, min_size=1, max_size=2).map(lambda words: r"printf '%s\0' " + " ".join(words))


@pytest.mark.parametrize("shell", [["bash", "-c"], ["zsh", "-fc"]], ids=["bash", "zsh"])
def test_argv_is_what_the_shell_passes(shell, tmp_path):
    program = shutil.which(shell[0]) or pytest.skip(f"{shell[0]} is not installed")
    compared = []

    @quick
    @given(st.lists(PRINTFS, min_size=1, max_size=2), st.sampled_from([";", " && ", "\n", " &&\n"]))
    def compare(lines, joint):
        text = joint.join(lines)
        if commands := plain_commands(text):
            ran = subprocess.run([program, shell[1], text], capture_output=True, check=True, cwd=tmp_path, env={})
            assert ran.stdout.decode().split("\0")[:-1] == [arg for argv in commands for arg in argv[2:]]
            compared.append(text)

    compare()
    assert len(compared) >= 50
