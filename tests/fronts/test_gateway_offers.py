"""What the gateway offers a viewer to choose from, and the settings that it then takes."""

from gateway_wire import Viewer
from harness import until
from pictures import encoded

from moorage.testing import say


def test_a_viewer_finds_files_chooses_permissions_and_changes_settings_during_a_turn(world):
    cwd = str(world.workspace)
    (world.workspace / "src").mkdir()
    for name, text in {"src/cart.py": "", "cart.log": "", ".gitignore": "*.log"}.items():
        (world.workspace / name).write_text(text)
    viewer = Viewer(world)
    found = viewer.call("files.search", cwd=cwd, query="cart")["files"]
    assert found == [{"path": "src/cart.py", "indices": [4, 5, 6, 7]}]
    found = viewer.call("files.search", cwd=cwd, query="")["files"]
    assert [each["path"] for each in found] == ["src/", ".gitignore", "src/cart.py"]
    assert "is not a directory" in viewer.refusal("files.search", cwd="/no/such/place", query="a")["detail"]

    offered = viewer.call("permission.list", cwd=cwd)
    assert (len(offered["sandboxes"]), len(offered["approval_policies"]), offered["limited_by"]) == (3, 3, None)
    session = viewer.create(sandbox="read-only", approval_policy="untrusted")
    viewer.submit(session, say("working", hold="first"))
    until(lambda: world.model.requests)
    viewer.mutate(session, "settings", model="other", effort="low", approval_policy="never")
    now = viewer.snapshot(session)
    names = ("model", "effort", "sandbox", "approval_policy")
    assert [now["info"][name] for name in names] == ["other", "low", "read-only", "never"]

    image = {"url": f"data:image/png;base64,{encoded(1)}"}
    generation = now["execution_generation"]
    viewer.call("session.steer", session_id=session, execution_generation=generation, text="", attachments=[image])
    world.model.release("first")
    viewer.event("message.complete")
    assert image["url"] in str(world.model.requests[-1])
    assert world.model.requests[-1]["model"] != "other"
    viewer.run(session, say("again"))
    assert world.model.requests[-1]["model"] == "other"
