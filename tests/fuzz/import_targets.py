"""The files in which Codex and Claude Code save conversations."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
from fuzz.target import target
from saved_conversations import codex_call, codex_turn, event, row, tool_result, tool_use, uuid

from moorage.domain.events import Record
from moorage.host.importing.converting import convert_all
from moorage.host.importing.sources import Source

ROLLOUT = [
    {"type": "session_meta", "payload": {"id": uuid(1), "cwd": "/", "source": "cli"}},
    *codex_turn("a", "b", *codex_call("1", "exec_command", "Exit code: 1\nOutput:\n", cmd="ls", workdir="w")),
    event("patch_apply_end", call_id="1", changes={"f": {"type": "add", "content": "x"}}),
    {"type": "compacted", "payload": {"message": "c", "replacement_history": [{"content": [{"text": "a"}]}]}},
]
TRANSCRIPT = [
    row("1", None, "user", "a"),
    row("2", "1", "assistant", tool_use("t", "Edit", file_path="f", old_string="a", new_string="b"), "m"),
    row("3", "2", "user", tool_result("t", "b")),
    {"type": "last-prompt", "leafUuid": "3"},
]


@target(*("\n".join(map(json.dumps, rows)) for rows in (ROLLOUT, TRANSCRIPT)))
def conversations(data):
    """Any file gives a reason, or records that the store can read back."""
    with TemporaryDirectory() as folder:
        (path := Path(folder, "file.jsonl")).write_bytes(data)
        for agent in ("codex", "claude-code"):
            [read] = convert_all([Source(uuid(1), agent, folder, str(path), len(data), 0)], folder)
            if not isinstance(read, str):
                msgspec.json.Decoder(Record).decode_lines(Path(read.path).read_bytes())
