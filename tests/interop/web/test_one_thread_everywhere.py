"""One live thread, from an editor to the browser to a terminal."""

from contextlib import closing

from acp_editor import PERMISSION, Editor, as_editors, run
from chat_terminal import Terminal
from harness import is_alive, outputs, until
from interop.browser import enter, expect, press, tab

from moorage.testing import call, fake_server, say, script


def test_a_task_begun_in_an_editor_is_approved_in_the_browser_and_picked_up_in_a_terminal(world, browser):
    world.configure(top='sandbox_mode = "workspace-write"')
    editor = Editor(world)
    thread = editor.new(as_editors("notes", fake_server(log=world.log)))
    deploy = run(f"touch {world.outside}/deployed", sandbox_permissions="require_escalated", justification="To deploy.")
    editor.begin_prompt(thread, call("mcp__notes__write"), deploy, call("mcp__notes__write"), say("It is **out**."))
    editor.take(PERMISSION)
    (server,) = world.servers()
    editor.process.kill()
    editor.process.wait()

    with tab(browser) as page:
        enter(page, world)
        expect(page).to_have_title("(1) moorage: 1 waiting")
        page.get_by_role("link", name="Pool").click()
        expect(page.get_by_role("region", name="notes").locator(".pid")).to_have_text(f"pid {server.pid}")
        page.locator(".row").click()
        expect(page.locator(".question")).to_contain_text("To deploy.")
        assert not (world.outside / "deployed").exists()
        press(page, "Approve")
        expect(page.locator(".assistant strong")).to_have_text("out")
        assert (world.outside / "deployed").exists()

        with closing(Terminal(world, "attach", thread)) as terminal:
            terminal.wait_for(r"^It is out\.")
            terminal.wait_until_idle()
            terminal.submit(script(call("mcp__notes__write"), say("Noted", " again.")))
            terminal.wait_for(r"^Noted again\.")
            expect(page.locator(".assistant").last).to_contain_text("Noted again.")
            assert '"counter":3' in outputs(world.model.requests[-1])[-1].replace(" ", "")
            assert {message["pid"] for message in world.received()} == {server.pid}
    until(lambda: not is_alive(server.pid))
