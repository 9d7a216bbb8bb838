"""A large image reaches the model as a smaller copy, wherever it comes from."""

import base64
import json
import re
from io import BytesIO

import psutil
import pytest
from acp_editor import Editor
from gateway_wire import Viewer
from harness import TRUSTED, RefusedError
from pictures import png, returning
from PIL import Image

from moorage.testing import call, fake_server, together


def encoded(data):
    return base64.b64encode(data).decode()


def wide(height):
    out = BytesIO()
    Image.new("1", (16_000, height)).save(out, "PNG")
    return out.getvalue()


def seen(world):
    """The size of each image in the last request, and the sizes that the model is told of their originals."""
    sent = json.dumps(world.model.requests[-1])
    images = [base64.b64decode(each) for each in re.findall(r"data:image/\w+;base64,([^\"]+)", sent)]
    assert max(map(len, images)) <= 3_750_000
    return [Image.open(BytesIO(each)).size for each in images], re.findall(r"original image has (\S+) pixels", sent)


def test_from_tools_and_from_a_client_and_never_in_the_daemon(world):
    world.configure(one=fake_server())
    (world.workspace / "wide.png").write_bytes(wide(2))
    app = world.app()
    thread = app.thread(**TRUSTED)
    result = returning({"type": "image", "mimeType": "image/png", "data": encoded(wide(4))})
    app.turn(thread, together(call("view_image", {"path": "wide.png"}), result))
    inputs = [
        {"type": "localImage", "path": "wide.png"},
        {"type": "image", "url": f"data:image/png;base64,{encoded(png(1) + bytes(4_000_000))}"},
    ]
    app.end_of(app.call("turn/start", threadId=thread, input=inputs)["turn"]["id"])
    assert seen(world) == ([(8000, 1), (8000, 2), (8000, 1), (100, 20)], ["16000x2", "16000x4", "16000x2", "100x20"])
    assert [part["type"] for part in app.items("userMessage")[-1]["content"]] == ["image", "image"]
    assert not any("_imaging" in each.path for each in psutil.Process(world.daemon()["pid"]).memory_maps())

    damaged = [{"type": "image", "url": f"data:image/png;base64,{encoded(wide(2)[:45])}"}]
    with pytest.raises(RefusedError, match="cannot be scaled down: it is damaged"):
        app.call("turn/start", threadId=thread, input=damaged)


def test_from_an_editor_and_from_the_gateway(world):
    editor = Editor(world)
    prompt = [{"type": "image", "mimeType": "image/png", "data": encoded(wide(4))}]
    assert editor.call("session/prompt", sessionId=editor.new(), prompt=prompt)["stopReason"] == "end_turn"
    assert seen(world) == ([(8000, 2)], ["16000x4"])
    viewer, attachment = Viewer(world), {"url": f"data:image/png;base64,{encoded(wide(2))}"}
    viewer.call("prompt.submit", session_id=viewer.create(), input_id="a", text="", attachments=[attachment])
    assert viewer.event("message.complete") and seen(world) == ([(8000, 1)], ["16000x2"])
