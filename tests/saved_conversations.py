"""Small files in the forms in which Codex and Claude Code save conversations."""

import base64
import io
import json

from PIL import Image

WHEN = "2025-03-04T05:06:07.000Z"
WHEN_SECONDS = 1741064767


def uuid(number):
    return f"01950000-0000-7000-8000-{number:012x}"


def png(side=40):
    Image.new("RGB", (side, 40), "red").save(buffer := io.BytesIO(), "PNG")
    return base64.b64encode(buffer.getvalue()).decode()


def write(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def item(kind, **fields):
    return {"type": "response_item", "payload": {"type": kind, **fields}}


def event(kind, **fields):
    return {"type": "event_msg", "payload": {"type": kind, **fields}}


def message(role, text):
    return item("message", role=role, content=[{"type": "input_text", "text": text}])


def codex_call(key, name, output, **arguments):
    asked = item("function_call", name=name, arguments=json.dumps(arguments), call_id=key)
    return [asked, *([item("function_call_output", call_id=key, output=output)] if output else [])]


def codex_turn(prompt, answer, *work):
    return [event("task_started"), message("user", prompt), *work, message("assistant", answer), event("task_complete")]


def rollout(home, number, rows, *, folder="sessions/2025/03/04", segment=None, first=0, **header):
    meta = {"type": "session_meta", "payload": {"id": uuid(number), "timestamp": WHEN, "cwd": "/", **header}}
    name = f"rollout-2025-03-04T05-06-07-{uuid(number)}{f'_{uuid(segment)}' if segment else ''}.jsonl"
    numbered = ({"timestamp": WHEN, "ordinal": at, **row} for at, row in enumerate([meta, *rows], first))
    return write(home / folder / name, numbered)


def row(key, parent, role, content, reply=None, **fields):
    said = {"role": role, "content": content, "id": reply}
    return {"type": role, "uuid": key, "parentUuid": parent, "timestamp": WHEN, "cwd": "/", "message": said, **fields}


def tool_use(key, name, **arguments):
    return [{"type": "tool_use", "id": key, "name": name, "input": arguments}]


def tool_result(key, content, **fields):
    return [{"type": "tool_result", "tool_use_id": key, "content": content, **fields}]


def transcript(home, number, rows):
    return write(home / "projects" / "-work" / f"{uuid(number)}.jsonl", rows)


def busy_transcript(home, number, cwd="/"):
    """Has a reply whose calls ran together, an image, an edit, a branch that was left, and a call with no result."""
    picture = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": png()}}
    hunk = {"oldStart": 7, "oldLines": 1, "newStart": 7, "newLines": 1, "lines": ["-a", "+b"]}
    rows = [
        row("u1", None, "user", [picture, {"type": "text", "text": "Why is it red?"}], cwd=cwd),
        row("a1", "u1", "assistant", [{"type": "thinking", "thinking": "Hm.", "signature": "theirs"}], "m1"),
        row("a2", "a1", "assistant", tool_use("t1", "Bash", command="make"), "m1"),
        row("a3", "a2", "assistant", tool_use("t2", "Read", file_path="/a.png"), "m1"),
        row("r2", "a3", "user", tool_result("t2", [picture])),
        row("r1", "a2", "user", tool_result("t1", "Exit code 2\nno rule", is_error=True)),
        row("s1", "r1", "user", "A sub-agent's task", isSidechain=True),
        row("a4", "r1", "assistant", tool_use("t3", "Edit", file_path="/f", old_string="a", new_string="b"), "m2"),
        row("r3", "a4", "user", tool_result("t3", "Done"), toolUseResult={"structuredPatch": [hunk]}),
        row("a5", "r3", "assistant", [{"type": "text", "text": "It is the walrus."}], "m3"),
        row("u2", "a5", "user", "A prompt that was taken back"),
        row("u3", "a5", "user", "Go on"),
        row("a6", "u3", "assistant", tool_use("t4", "mcp__my.db__query", sql="1"), "m4"),
        row("u4", "a6", "user", "[Request interrupted by user for tool use]"),
        {"type": "custom-title", "customTitle": "Red\nthings"},
        {"type": "ai-title", "aiTitle": "A guess"},
    ]
    return transcript(home, number, rows)
