"""A second click never acts on something other than what the first one did."""

import pytest
from gateway_wire import Viewer
from interop.browser import NARROW, double_click, enter, expect, press, shell, show, tab, write

from moorage.testing import say, script

STOP_AS_THE_QUEUE_EMPTIES = """() => new MutationObserver((_, observer) => {
  if (document.querySelector(".note")) return;
  observer.disconnect();
  document.body.dispatchEvent(new KeyboardEvent("keydown", { key: ".", ctrlKey: true, bubbles: true }));
}).observe(document.querySelector(".notes"), { childList: true, subtree: true })"""
"""A second press at the worst moment, which a driver on a busy machine would miss."""


def test_withdraw_takes_one_message_and_gives_its_text_back(world, page):
    enter(page, world)
    write(page, script(say("busy", hold="first")))
    expect(page.locator(".assistant")).to_contain_text("busy")
    for text in ("one", "two"):
        write(page, text, "Alt+Enter")
    expect(page.locator(".note span")).to_have_text(["one", "two"])
    double_click(page.get_by_role("button", name="Withdraw").last)
    expect(page.get_by_label("Message", exact=True)).to_have_value("two")
    page.reload()
    expect(page.locator(".note span")).to_have_text(["one"])


@pytest.mark.parametrize("way", ["mouse", "keys"])
def test_stop_ends_one_turn_and_leaves_the_queued_one(world, page, way):
    enter(page, world)
    write(page, script(say("busy", hold="first")))
    expect(page.locator(".assistant")).to_contain_text("busy")
    write(page, script(say("from the queue", hold="second")), "Alt+Enter")
    expect(page.locator(".note strong")).to_have_text("Queued")
    if way == "mouse":
        double_click(page.get_by_role("button", name="Stop"))
    else:
        page.evaluate(STOP_AS_THE_QUEUE_EMPTIES)
        page.keyboard.press("Control+.")
    expect(page.locator(".assistant").last).to_contain_text("from the queue")
    world.model.release("second")
    expect(page.get_by_role("button", name="Stop")).to_be_hidden()
    page.reload()
    expect(page.locator(".notice")).to_have_count(1)


def test_a_late_withdraw_leaves_the_turn_running(world):
    viewer = Viewer(world)
    thread = viewer.create()
    admission = viewer.submit(thread, say("busy", hold="end"))["admission_id"]
    viewer.event("message.delta")
    late = viewer.call("prompt.cancel", session_id=thread, admission_id=admission, only_queued=True)
    world.model.release("end")
    assert (late["status"], viewer.event("message.complete")["payload"]["outcome"]) == ("started", "completed")


def test_a_double_click_answers_one_question_and_opens_one_view(world, browser):
    world.configure(top='approval_policy = "untrusted"\nsandbox_mode = "danger-full-access"')
    viewer = Viewer(world)
    thread = viewer.create()
    viewer.submit(thread, shell("touch one"), shell("touch two"))
    with tab(browser, viewport=NARROW) as page:
        enter(page, world)
        show(page, thread)
        double_click(page.get_by_role("button", name="Approve", exact=True), delay=230)
        expect(page.locator(".command")).to_have_text("touch two")
        press(page, "Deny")
        viewer.event("message.complete")
        assert [path.name for path in world.workspace.iterdir()] == ["one"]
        page.get_by_label("All threads").click()
        page.get_by_role("link", name="New thread").click()
        double_click(page.get_by_label("All threads"))
        page.go_back()
        expect(page.locator("h1")).to_have_text("New thread")
