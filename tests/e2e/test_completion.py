import pytest
from shells import furnish, shell_in

from moorage.cli.commands.completion.command import split
from moorage.cli.commands.completion.words import complete


def offered(line):
    *before, begun = split(line)[0]
    found = complete(before, begun)
    return found if isinstance(found, str) else " ".join(found)


def test_bash_completes_and_keeps_names_as_text_without_a_daemon(world):
    cases = furnish(world)
    with shell_in(world, "bash") as enter:
        assert {typed: enter(typed) for typed in cases} == cases
    assert not (world.workspace / "ran").exists()
    assert [each.name for each in world.home.iterdir()] == ["config.toml"]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("mc", "mcp mcp-server"),
        ("-m mcp a", "attach adopt acp app-server"),
        ("mcp -c a=1 log", "logs login logout"),
        ("mcp add --transport ", "stdio http sse"),
        ("mcp add x --u", "--url"),
        ("mcp add x npx --u", "files"),
        ("hub -- ", "files"),
        ("exec --work", "--worktree"),
        ("exec re", "resume review"),
        ("exec 'say -", ""),
        ("ps --cd=", "directories"),
        ("daemon st", "start stop status"),
        ("daemon stop ", ""),
        ("adopt cursor claude-", "claude-code claude-desktop"),
        ("help threads una", "unarchive"),
        ("nonsense ", ""),
    ],
)
def test_completion_follows_the_grammar(line, expected):
    assert offered(line) == expected


def test_a_file_follows_a_redirection(world):
    for line in (b"moorage exec < no", b"moorage ps 2>no", b"moorage threads >> "):
        assert world.run("__complete", "bash", stdin=line).stdout == "files\n"


def test_threads_are_completed_from_the_store_and_damaged_files_give_nothing(world, monkeypatch):
    monkeypatch.setattr("os.environ", world.env)
    app = world.app()
    app.turn(thread := app.thread())
    app.call("thread/name/set", threadId=thread, name="my notes")
    assert offered("attach ") == f"{thread[-8:]} my notes"
    assert offered(f"exec resume {thread[:4]}") == thread
    assert offered("threads unarchive ") == ""
    monkeypatch.setattr("os.environ", world.env | {"MOORAGE_HOME": str(world.outside)})
    for name in ("config.toml", "threads.db"):
        (world.outside / name).write_text("[damaged" * 100)
    assert offered("attach ") == offered("hub ") == offered("-p ") == ""
