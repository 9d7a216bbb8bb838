"""A warning goes when its cause does, and hides nothing meanwhile."""

from gateway_wire import Viewer
from harness import wrapped
from interop.browser import NARROW, enter, expect, press, shell, show, tab, write

from moorage.testing import fake_server, say, script


def test_retries_are_one_warning_which_goes_when_the_model_answers(world, browser):
    with tab(browser, viewport=NARROW) as page:
        enter(page, world)
        page.get_by_role("link", name="New thread").click()
        write(page, script(say("at last", fail=[429] * 4, hold="end")))
        expect(page.locator(".warning")).to_contain_text("429")
        write(page, "next", "Alt+Enter")
        expect(page.get_by_role("button", name="Withdraw")).to_be_in_viewport()
        assert page.locator(".warning").count() <= 1
        expect(page.locator(".assistant")).to_contain_text("at last")
        expect(page.locator(".warning")).to_have_count(0)


def test_a_turns_warning_goes_with_the_next_turn_and_a_restrictions_stays(world, page):
    server = wrapped(fake_server(), "until [ -e go ]; do sleep 0.05; done; exit 3")
    world.configure(top='hooks.PreToolUse = [{hooks = [{type = "prompt", prompt = "check"}]}]', one=server)
    enter(page, world)
    write(page, script(say("first")))
    waiting, without, hook = (page.locator(".warning", has_text=each) for each in ("Waiting up", "without the", "hook"))
    expect(waiting).to_be_visible()
    (world.workspace / "go").touch()
    expect(page.get_by_role("button", name="Send")).to_be_visible()
    expect(without).to_have_count(1)
    expect(waiting).to_have_count(0)
    write(page, script(say("second")))
    expect(page.locator(".assistant").last).to_contain_text("second")
    expect(without).to_have_count(0)
    expect(hook).to_have_count(1)


def test_a_lost_daemon_is_no_longer_reported_once_it_is_back(world, page):
    world.configure(top='approval_policy = "untrusted"')
    enter(page, world)
    write(page, script(shell("touch a")))
    expect(page.locator(".outcome")).to_have_text("waiting")
    world.kill_daemon()
    expect(page.locator(".outcome")).to_have_text("unknown")
    press(page, "Approve")
    expect(page.locator(".warning")).to_contain_text("cannot be reached")
    world.run("daemon", "start")
    expect(page.locator(".outcome")).to_have_text("declined")
    expect(page.locator(".warning, .question")).to_have_count(0)


def test_a_closed_thread_opens_again_when_another_client_uses_it(world, page):
    viewer, app = Viewer(world), world.app()
    thread = viewer.create()
    viewer.run(thread, say("first"))
    enter(page, world)
    show(page, thread)
    expect(page.locator(".assistant")).to_contain_text("first")
    app.call("thread/archive", threadId=thread)
    expect(page.locator(".note strong")).to_have_text("Closed")
    app.call("thread/unarchive", threadId=thread)
    app.call("thread/resume", threadId=thread)
    app.turn(thread, say("second"))
    expect(page.locator(".assistant").last).to_contain_text("second")
    expect(page.locator(".note")).to_have_count(0)
