"""What the gateway offers a viewer to choose from, and the settings that it then takes."""

import pytest
from gateway_wire import Viewer
from harness import until
from pictures import encoded

from moorage.config.load import Config
from moorage.config.restrictions import administrator
from moorage.domain.settings import ClientContext
from moorage.fronts.gateway.offered import bounds_of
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


@pytest.mark.parametrize(
    ("required", "link", "loosest"),
    [
        ("", {}, ("danger-full-access", "never")),
        ("", {"overrides": (("sandbox_mode", "workspace-write"),)}, ("workspace-write", "never")),
        ("", {"overrides": (("default_permissions", ":read-only"),)}, ("read-only", "never")),
        ("", {"profile": "careful"}, ("danger-full-access", "untrusted")),
        ('allowed_sandbox_modes = ["read-only"]', {}, ("read-only", "never")),
        ('allowed_sandbox_modes = ["read-only"]', {"profile": "careful"}, ("read-only", "untrusted")),
    ],
)
def test_an_administrator_and_a_link_limit_the_choices_and_a_default_does_not(
    tmp_path, monkeypatch, required, link, loosest
):
    monkeypatch.setattr(administrator, "FOLDER", tmp_path / "etc")
    (tmp_path / "etc").mkdir()
    (tmp_path / "etc/requirements.toml").write_text(required)
    (tmp_path / "config.toml").write_text('sandbox_mode = "read-only"\nprofiles.careful.approval_policy = "untrusted"')
    client = ClientContext(cwd=str(tmp_path), env={"HOME": str(tmp_path)}, **link)
    bounds = bounds_of(Config(tmp_path, client), client, str(tmp_path))
    assert (bounds.sandbox_modes[-1], bounds.approvals[-1]) == loosest
