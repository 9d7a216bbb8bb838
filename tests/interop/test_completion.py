"""Completion in real shells, of which `make test` has only bash."""

from pathlib import Path

import pytest
from shells import AWKWARD, furnish, shell_in

from moorage.cli.commands.completion.words import complete

SHELLS = Path(__file__).parents[2] / ".interop" / "shells" / "bin"


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_a_shell_completes_and_keeps_names_as_text_without_a_daemon(world, shell):
    cases = furnish(world) | {'hub "od\t': ["hub", AWKWARD]}
    with shell_in(world, shell if shell == "bash" else str(SHELLS / shell)) as enter:
        assert {typed: enter(typed) for typed in cases} == cases
        assert enter("ps -C my\t")[-1].rstrip("/") == "my sources"
        assert enter("ps --cd=my\t")[-1].rstrip("/") == "--cd=my sources"
    assert not (world.workspace / "ran").exists()
    assert [each.name for each in world.home.iterdir()] == ["config.toml"]


def test_a_node_completes_the_clusters_threads(cluster, monkeypatch):
    app, asker = cluster.node("a").app(), cluster.node("b")
    monkeypatch.setattr("os.environ", asker.env)
    for thread in (archived := app.thread(), named := app.thread()):
        app.turn(thread)
    app.call("thread/archive", threadId=archived)
    app.call("thread/name/set", threadId=named, name="my notes")
    assert list(complete(["threads", "archive"], "")) == [named[-8:], "my notes"]
    assert list(complete(["threads", "unarchive"], "")) == [archived[-8:]]
    assert list(complete(["threads", "export"], "")) == [named[-8:], "my notes", archived[-8:]]
    assert [each.name for each in asker.home.iterdir()] == ["config.toml"]
    (asker.home / "config.toml").write_text(f'store = "{cluster.url}_missing"')
    assert not complete(["attach"], "")
