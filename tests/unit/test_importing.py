"""Reading the files of Codex and Claude Code."""

import json

import msgspec
import pytest
from saved_conversations import (
    busy_transcript,
    codex_call,
    codex_turn,
    event,
    item,
    message,
    png,
    rollout,
    row,
    transcript,
    uuid,
    write,
)

from moorage.domain import events as e
from moorage.domain import items as i
from moorage.host.importing import codex, rows, sources
from moorage.host.importing.converting import convert_all


@pytest.fixture
def read(tmp_path):
    """Gives a conversation of the scratch home, with its items."""

    def read(number):
        codex._segments.cache_clear()  # a worker lasts for one batch
        found, _ = sources.find({"codex": tmp_path, "claude-code": tmp_path})
        [converted] = convert_all([each for each in found if each.id == uuid(number)], str(tmp_path))
        with open(converted.path, "rb") as file:
            events = [msgspec.json.decode(line, type=e.Record).event for line in file]
        return converted, [each.item for each in events if isinstance(each, e.ItemCompleted)]

    return read


def said(items):
    return [each.text for each in items if isinstance(each, i.UserMessage | i.AgentMessage)]


def test_a_fork_and_its_revert_are_read_through_their_compressed_base(tmp_path, read):
    base = rollout(tmp_path, 1, codex_turn("a", "A") + codex_turn("not forked", "B"))
    base.with_suffix(".jsonl.zst").write_bytes(rows.zstd.compress(base.read_bytes()))
    base.unlink()
    own = codex_turn("c", "C") + codex_turn("reverted", "D")
    rollout(tmp_path, 2, own, first=5, history_base={"thread_id": uuid(1), "end_ordinal_exclusive": 5})
    for segment, (before, end) in {3: (2, 10), 4: (3, 15)}.items():
        history_base = {"thread_id": uuid(before), "end_ordinal_exclusive": end}
        rollout(tmp_path, 2, codex_turn(f"s{segment}", "S"), segment=segment, first=end, history_base=history_base)
    assert said(read(2)[1]) == ["a", "A", "c", "C", "s3", "S", "s4", "S"]
    base.with_suffix(".jsonl.zst").unlink()
    converted, items = read(2)
    assert said(items)[0] == "c" and "earlier turns is gone" in converted.warnings[0]


def test_the_oldest_rollouts_have_bare_items_and_no_turns(tmp_path, read):
    output = json.dumps({"output": "no\n", "metadata": {"exit_code": 1}})
    items = [
        message("user", "<environment_context>\n<cwd>/old</cwd>\n</environment_context>"),
        message("user", "one"),
        *codex_call("c", "shell", output, command=["ls", "a b"]),
        message("user", "two"),
    ]
    lines = [{"id": uuid(1), "timestamp": "2025-05-01T00:00:00Z"}, {"record_type": "state"}]
    write(tmp_path / f"sessions/rollout-2025-05-01-{uuid(1)}.jsonl", lines + [each["payload"] for each in items])
    converted, (_, command, _) = read(1)
    assert (converted.cwd, len(converted.turns), converted.created_ms) == ("/old", 2, 1746057600000)
    assert (command.command, command.printed, command.exit_code, command.status) == ("ls 'a b'", "no\n", 1, "failed")


def test_calls_end_as_they_really_did(tmp_path, read):
    patch = "*** Begin Patch\n*** Update File: f\n@@\n-a\n+b\n*** End Patch"
    work = [
        *codex_call("1", "exec_command", "Process running with session ID 7\nOutput:\nbegun\n", cmd="make"),
        *codex_call("2", "write_stdin", "Process exited with code 2\nOutput:\nbroken\n", session_id=7),
        item("custom_tool_call", name="apply_patch", input=patch, call_id="3"),
        item("custom_tool_call_output", call_id="3", output="apply_patch verification failed: no such line"),
        *codex_call("4", "exec_command", None, cmd="sleep 9"),
    ]
    dropped = [*codex_turn("dropped", "no"), event("thread_rolled_back", num_turns=1)]
    rollout(tmp_path, 1, [*dropped, event("task_started"), message("user", "go"), *work])
    converted, (prompt, make, waited, patched, cut_short) = read(1)
    assert (prompt.text, make.printed, make.exit_code, make.status) == ("go", "begun\nbroken\n", 2, "failed")
    assert waited.continues == make.id
    assert (patched.status, patched.changes[0].path) == ("failed", "/f")
    assert (cut_short.output, converted.turns[0][2]) == (i.OUTCOME_UNKNOWN, "interrupted")


def test_damage_costs_only_its_own_lines(tmp_path, read, monkeypatch):
    monkeypatch.setattr(rows, "LONGEST_LINE", 4000)
    odd = [item("message", role="user", content=7), message("user", "x" * 9000), message("user", "half \ud83d")]
    path = rollout(tmp_path, 1, codex_turn("a", "A", *odd))
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n") + b'\xff[\n[]\n{"type": "resp')
    converted, items = read(1)
    assert said(items) == ["a", "half ?", "A"] and converted.warnings[0].endswith(": 5.")


def test_long_texts_and_large_images_are_made_smaller(tmp_path, read):
    picture = item("message", role="user", content=[{"image_url": f"data:image/png;base64,{png(9000)}"}])
    rollout(tmp_path, 1, codex_turn("start " + "x" * (2 << 20) + " end", "A", picture))
    long, shown, _ = read(1)[1]
    assert len(long.text) < 1_050_000 and long.text.endswith(" end") and "moorage cut" in long.text
    assert "9000x40" in shown.content[0].note


def test_claudes_tree_gives_the_current_branch_with_every_result(tmp_path, read):
    busy_transcript(tmp_path, 1)
    converted, items = read(1)
    assert said(items) == ["Why is it red?", "It is the walrus.", "Go on"]
    command, looked, edit, query = (each for each in items if isinstance(each, i.Call))
    assert (command.exit_code, command.printed, len(looked.images)) == (2, "no rule", 1)
    assert edit.changes[0].diff == "@@ -7,1 +7,1 @@\n-a\n+b\n"
    assert (query.name, query.server, query.status) == ("mcp__my_db__query", "my.db", "failed")
    assert (converted.name, [turn[2] for turn in converted.turns]) == ("Red things", ["completed", "interrupted"])


def test_claudes_compaction_and_commands(tmp_path, read):
    kept = {"preservedMessages": {"uuids": ["2"]}}
    lines = [
        row("1", None, "user", "<command-name>/fix</command-name>\n<command-args>all</command-args>"),
        row("2", "1", "assistant", "Fixed."),
        {"type": "system", "subtype": "compact_boundary", "uuid": "3", "logicalParentUuid": "2"},
        row("4", "3", "user", "So far.", isCompactSummary=True),
        row("5", "4", "user", "<command-name>/compact</command-name>"),
        row("6", "5", "user", "<local-command-stdout>Compacted</local-command-stdout>"),
        row("7", "a line that is lost", "user", "Next"),
    ]
    lines[2]["compactMetadata"] = kept
    transcript(tmp_path, 1, lines)
    items = read(1)[1]
    assert said(items) == ["/fix all", "Fixed.", "Next"]
    assert (items[2].summary, items[2].after) == ("So far.", (items[1].id,))
