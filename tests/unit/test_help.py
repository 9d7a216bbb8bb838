"""The grammar: its help, its complaints, and the quick reader that stands in for it."""

import shlex
import subprocess
import sys
from itertools import product
from pkgutil import iter_modules

import pytest

from moorage.cli import commands
from moorage.cli.args.grammar import Grammar, parse
from moorage.cli.args.quick import parse_quickly
from moorage.cli.command_table import COMMANDS, load
from moorage.cli.commands import help as help_command


def every_parser(parser):
    return [parser, *(each for below in parser.below.values() for each in every_parser(below))]


def test_every_command_has_a_description_and_help_for_each_argument(capsys):
    parsers = every_parser(Grammar(COMMANDS))
    for parser in parsers:
        assert help_command.run(parse(["help", *parser.prog.split()[1:]])) == 0
        shown = capsys.readouterr().out
        assert shown.startswith(f"usage: {parser.prog} ")
        assert parser.description and parser.description[1:] in " ".join(shown.split())
        assert all(f"  {name} " in shown for name in parser.below)
        assert [each.dest for each in parser.arguments if not each.help and each.choices is not parser.below] == []
        with pytest.raises(SystemExit, match="0"):
            parse([*parser.prog.split()[1:], "--help"])
        assert capsys.readouterr().out == shown


def test_each_row_of_the_table_is_a_command_and_each_command_has_a_row():
    assert {each.name for each in iter_modules(commands.__path__)} == {name.replace("-", "_") for name in COMMANDS}
    assert all(callable(load(name, "command").run) for name in COMMANDS)


def test_every_example_is_a_valid_command_line(monkeypatch):
    monkeypatch.setattr("os.chdir", lambda _: None)
    for parser in every_parser(Grammar(COMMANDS)):
        topic = parser.prog.partition(" ")[2]
        for example in parser.examples:
            line = example.rpartition("moorage ")[2].partition(")")[0].partition("|")[0]
            assert parse(shlex.split(line, comments=True)).command == (topic or line).split()[0]


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("thraeds", "There is no command 'thraeds'. Did you mean 'threads'?"),
        ("status", "Did you mean 'daemon status'?"),
        ("'fix the build'", "To give a prompt, use `moorage exec`"),
        ("mcp lst", "Did you mean 'list'?\nSee `moorage mcp --help`."),
        ("daemon xyz", "The choices are: start, stop, status, run, drain."),
        ("exec -s readonly hi", "Did you mean 'read-only'?"),
        ("mcp list --jsno=secret", "arguments: --jsno. Did you mean '--json'?\nSee `moorage mcp list --help`."),
        ("help mcp ad", "Did you mean 'add'?"),
        ("ps \x1b[2J", r"\x1b[2J"),
    ],
)
def test_a_mistake_gets_a_suggestion(capsys, line, complaint):
    with pytest.raises(SystemExit, match="2"):
        help_command.run(parse(shlex.split(line)))
    assert complaint in capsys.readouterr().err


def test_the_quick_reader_agrees_with_the_grammar_or_leaves_the_line_to_it():
    shared = ["", "-c a=1 --config=b='x y' --enable f", "-m 'é\"' --disable=f -p hub", "-c nothing", "-p", "-m -x"]
    own = ["", "--stdio --analytics-default-enabled --listen stdio://", "--listen unix://", "git", "a b", "login"]
    own += ["--search", "--name n --env A,B --env=C -- npx -c a=1 -- exec", "--", "--url", "--help"]
    taken = 0
    for command, common, special in product(("app-server", "mcp-server", "acp", "hub", "ps"), shared, own):
        for line in (f"{common} {command} {special}", f"{command} {common} {special}", f"{command} {special} {common}"):
            if quick := parse_quickly(words := shlex.split(line)):
                full = vars(parse(words))
                assert vars(quick).items() <= full.items(), line
                assert not any(full[name] for name in full.keys() - vars(quick) - {"analytics_default_enabled"}), line
                taken += 1
    assert taken > 80


@pytest.mark.parametrize(
    ("line", "unwanted"),
    [("app-server -c a=1", "argparse re"), ("hub --env A -- x", "argparse re"), ("exec --json hi", "shutil textwrap")],
)
def test_starting_imports_nothing_that_is_only_for_help(line, unwanted):
    code = (
        f"import sys; sys.path += {sys.path!r}; from moorage.cli import main; "
        "from moorage.cli.commands import acp, mcp_server; "
        "import moorage.cli.commands.hub.command, moorage.cli.commands.app_server.command; "
        "main.parse_quickly(sys.argv[1:]) or __import__('moorage.cli.args.grammar', fromlist='*').parse(sys.argv[1:]); "
        "print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-IS", "-c", code, *line.split()], text=True).split()
    assert not {*unwanted.split()} & {*loaded}


@pytest.mark.parametrize(
    "code",
    [
        "from moorage.cli.args.grammar import COMMANDS, Grammar; Grammar(COMMANDS)",
        "import moorage.cli.commands.completion.command",
        "import moorage.cli.commands.exec.command",
    ],
)
def test_options_completion_and_the_start_of_exec_import_nothing_slow(code):
    loaded = subprocess.check_output([sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"], text=True)
    assert not {"aiohttp", "asyncio", "msgspec", "prompt_toolkit", "rich", "sqlite3", "tomllib"} & {*loaded.split()}
