"""`moorage threads`, and the terminal commands without a terminal."""

import json
from contextlib import closing
from resource import RLIMIT_FSIZE, setrlimit

from gateway_wire import Viewer
from harness import TRUSTED
from pictures import data_url
from terminal import at_a_terminal

from moorage.testing import call, say, script


def test_threads_are_listed_searched_exported_and_deleted(world):
    def threads(*arguments):
        return world.run("threads", *arguments)

    app = world.app()
    first, second = app.thread(**TRUSTED), app.thread(cwd=str(world.outside))
    app.call("thread/name/set", threadId=first, name="Old \x1b[2J work")
    app.call("thread/name/set", threadId=second, name="Notes")
    app.turn(first, say("Hello"))
    app.turn(
        first,
        call("exec_command", {"cmd": r"seq 20; printf '\140\140\140\033c'"}),
        say("The **Stra", "ße** is lo", "ng"),
    )
    app.turn(second, say("Another"))
    app.call("thread/archive", threadId=first)

    assert [(each["id"], each["state"]) for each in json.loads(threads("--json").stdout)] == [(second, "idle")]
    listed = threads("--archived", "list", "--here").stdout
    assert first[-8:] in listed and r"Old \x1b[2J work" in listed and second[-8:] not in listed
    (found,) = json.loads(threads("search", "STRASSE", "long", "--json").stdout)
    assert (found["id"], found["state"], found["excerpt"]) == (first, "archived", "The **Straße** is long")
    with closing(Viewer(world)) as viewer:
        (row,) = viewer.call("session.list", search="STRASSE long", archived=None)["sessions"]
        assert (row["session_id"], row["excerpt"]) == (first, found["excerpt"])
        assert viewer.call("session.list", search="STRASSE long")["sessions"] == []
    assert first[-8:] in threads("search", "is long").stdout and "No thread" in threads("search", "long is").stderr
    shown, exported = threads("show", first[-8:]).stdout, threads("export", first).stdout
    assert "The Straße is long" in shown and "earlier lines" in shown and "\x1b" not in shown + exported
    assert "````console\n$ seq 20" in exported and "\n1\n2\n" in exported

    assert "fits 2 threads" in threads("delete", "--yes", first[:4]).stderr
    assert "Add --yes" in threads("delete", "notes").stderr
    with at_a_terminal(world, "threads", "delete", "notes") as (process, type_in):
        assert second[-8:] in type_in(b"y\n")
        assert process.wait() == 0
    assert app.call("thread/list")["data"] == []

    assert "No thread has the id" in threads("show", second).stderr
    assert "needs a terminal" in world.run("attach").stderr
    assert world.run().stdout.startswith("usage: moorage")


def test_a_failure_is_told_plainly_and_leaves_no_part_of_an_export(world):
    app = world.app()
    app.turn(thread := app.thread(), say("long " * 1000))
    cut = world.run("threads", "export", thread, "-o", "cut.md", preexec_fn=lambda: setrlimit(RLIMIT_FSIZE, (100, 100)))
    assert "Cannot write cut.md" in cut.stderr and not (world.workspace / "cut.md").exists()
    assert "to /dev/full: No space" in world.run("exec", "-o", "/dev/full", script(say("hi"))).stderr
    (world.outside / "threads.db").write_text("garbage" * 1000)
    refused = world.run("--no-daemon", "threads", env={"MOORAGE_HOME": str(world.outside)})
    assert refused.stderr.startswith("moorage: The thread store"), refused.stderr


def test_a_thread_of_several_pages_is_written_as_if_it_were_read_whole(world):
    app = world.app()
    thread, empty = app.thread(), app.thread()
    for seed in range(2):  # the first page ends in the middle of the second turn
        parts = [{"type": "text", "text": f"word{seed}"}, *[{"type": "image", "url": data_url(0, 1_300_000)}] * 5]
        app.end_of(app.call("turn/start", threadId=thread, input=parts)["turn"]["id"])
    app.turn(thread, say('"items": [\n  "turns": ['))
    for each in (empty, thread):
        whole = app.call("thread/read", threadId=each, includeTurns=True)["thread"]
        assert world.run("threads", "export", each, "--json").stdout == json.dumps(whole, indent=2) + "\n"
    (found,) = json.loads(world.run("threads", "search", "word1", "turns", "--json").stdout)
    assert found["excerpt"] == "word1"
