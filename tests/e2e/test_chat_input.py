"""What is typed into a chat on a real pty: completion, images, the queue, saved prompts and the other commands."""

import json
import re
from base64 import b64encode
from contextlib import closing

from chat_terminal import Terminal
from harness import until
from PIL import Image

from moorage.testing import fake_server, say, script


def test_a_session_with_files_images_a_queue_and_saved_prompts(world, model, tmp_path):
    world.configure(one=fake_server())
    files = {
        "my notes.txt": "",
        ".claude/commands/team/greet.md": "---\ndescription: Say hello\nallowed-tools: Bash\n---\nGreet $ARGUMENTS.",
        ".claude/commands/safe.md": "---\ndisallowed-tools: Bash\n---\nLook.",
        ".agents/skills/tidy/SKILL.md": "---\ndescription: Tidies up\n---\n",
    }
    for name, text in files.items():
        (world.workspace / name).parent.mkdir(parents=True, exist_ok=True)
        (world.workspace / name).write_text(text)
    Image.new("RGB", (4, 4)).save(world.workspace / "a shot.png")
    (added := tmp_path / "added").mkdir()
    flags = ("--full-auto", "--add-dir", str(added), "-i", "a shot.png")
    with closing(Terminal(world, *flags, env={"SSH_TTY": "/dev/pts/0", "TMUX": ""})) as chat:
        chat.wait_for("^attached: a shot.png")
        chat.submit("What is this?")
        chat.wait_for("had no script")
        chat.wait_until_idle()
        until(lambda: "attached:" not in chat.text())
        assert "data:image/png" in json.dumps(model.requests[-1])
        chat.submit(script(say("The answer.")))
        chat.wait_for("^The answer.")
        chat.wait_until_idle()
        app = world.app()
        (thread,) = app.call("thread/loaded/list")["data"]
        assert app.call("thread/resume", threadId=thread)["sandbox"]["writableRoots"] == [str(added)]
        chat.submit("/copy")
        until(lambda: b"\x1b]52;c;" + b64encode(b"The answer.") in chat.written())
        chat.press("/mcp")
        chat.wait_for("^→ /mcp")
        chat.press("Enter")
        chat.wait_for(r"^one .* \d+ tools")
        assert "→" not in chat.text()

        chat.submit(script(say("Busy", hold="never")))
        chat.wait_for("^Busy")
        chat.press("/gre")
        chat.wait_for("/team:greet +Say hello")
        chat.press("\t", "Ann")
        chat.wait_for("^> /team:greet Ann")
        chat.press("\t")
        chat.wait_for(r"`allowed-tools`[\s\S]*^queued: Greet Ann\.")
        chat.press("$tidy @mynot\t")
        chat.wait_for(r'^> \$tidy @"my notes.txt"')
        chat.press("\t")
        chat.wait_for(r"^queued: \$tidy")
        chat.press("\x1b[1;3A")
        chat.wait_for(r'^> \$tidy @"my notes.txt"')
        (left,) = app.call("thread/queue/list", threadId=thread)["data"]
        chat.press("\x1b")
        until(lambda: "Greet Ann." in json.dumps(model.requests[-1]))
        assert app.call("thread/queue/delete", threadId=thread, queuedSubmissionId=left["id"]) == {"deleted": False}
        chat.press("Enter")
        until(lambda: re.search("my notes.txt.*Use the skill tidy", json.dumps(model.requests[-1])))

        chat.submit("/safe my words")
        chat.wait_for(r"cannot enforce its `disallowed-tools`[\s\S]*^> /safe my words")
