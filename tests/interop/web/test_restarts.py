"""The page across a daemon's end, and across a new link."""

import pytest
from gateway_wire import Viewer
from harness import tool_names, until
from interop.browser import enter, expect, link, shell, show, write
from playwright.sync_api import Error

from moorage.testing import say, script


def restart(world, page):
    world.kill_daemon()
    expect(page.locator("#link")).to_contain_text("Reconnecting")
    world.run("daemon", "start")
    expect(page.locator("#link")).to_be_empty()


@pytest.mark.parametrize("options", [("-s", "read-only"), ("-p", "careful")])
def test_a_links_restrictions_outlive_a_restart(world, page, options):
    world.configure(top='profiles.careful.sandbox_mode = "read-only"')
    enter(page, world, *options)
    restart(world, page)
    write(page, script(say("looked")))
    expect(page.locator(".assistant")).to_contain_text("looked")
    assert Viewer(world).snapshot(page.url.rpartition("/")[2])["info"]["sandbox"] == "read-only"


def test_a_thread_that_the_next_daemon_has_loaded_gets_its_links_restrictions_back(world, page):
    enter(page, world, "--disable", "shell_tool")
    write(page, script(say("busy", hold="for ever")))
    expect(page.locator(".assistant")).to_contain_text("busy")
    write(page, script(say("from the queue")), "Alt+Enter")
    expect(page.locator(".note strong")).to_have_text("Queued")
    restart(world, page)
    expect(page.locator(".assistant").last).to_contain_text("from the queue")
    write(page, script(say("later")), "Alt+Enter")
    expect(page.locator(".assistant").last).to_contain_text("later")
    assert "exec_command" not in tool_names(world.model.requests[-1])


def test_a_link_whose_options_cannot_be_stored_ends_with_its_daemon(world, page):
    enter(page, world, "-c", "developer_instructions=hush")
    restart(world, page)
    expect(page.get_by_role("alert")).to_contain_text("since it set developer_instructions")
    assert "hush" not in (world.home / "pages.json").read_text()


def test_a_crash_is_called_a_crash_and_the_output_so_far_stays(world, page):
    world.configure(top='sandbox_mode = "danger-full-access"')
    enter(page, world)
    write(page, script(shell("echo so far; sleep 600", yield_time_ms=30000)))
    expect(page.locator(".step .output")).to_have_text("so far")
    until(lambda: list(world.home.glob("unfinished/*.json")))
    restart(world, page)
    for _ in range(2):
        expect(page.locator(".notice")).to_contain_text("crashed")
        expect(page.locator(".notice .badge")).to_have_text("Crashed")
        expect(page.locator(".outcome")).to_have_text("cut off")
        expect(page.locator(".step .output")).to_have_text("so far")
        page.reload()
    until(lambda: not list(world.home.glob("unfinished/*")))


def test_a_reload_while_the_daemon_is_away_is_explained_and_keeps_the_draft(world, page):
    enter(page, world)
    page.get_by_label("Message", exact=True).fill("half a thought")
    address = page.url.partition("#")[0]  # with a fragment, Firefox would stay on its error page
    world.kill_daemon()
    expect(page.locator("#link")).to_contain_text("do not reload")
    with pytest.raises(Error):
        page.reload()
    world.run("daemon", "start")
    page.goto(address)
    expect(page.get_by_role("alert")).to_contain_text("reloaded while the daemon was away")
    expect(page.get_by_role("alert")).to_contain_text("moorage web")
    page.goto(link(world))
    expect(page.get_by_label("Message", exact=True)).to_have_value("half a thought")


@pytest.mark.parametrize("first", [{"KEY": "wrong"}, {}])
def test_a_new_links_key_is_used_at_the_next_turn(world, page, first):
    world.configure(provider='env_key = "KEY"')
    enter(page, world, env=first)
    write(page, script(say("never", fail=[401] * 9)))
    expect(page.locator(".notice")).to_contain_text("401" if first else "KEY")
    thread = page.url.rpartition("/")[2]
    watching = Viewer(world)
    watching.snapshot(thread)  # which keeps the thread loaded
    page.goto("about:blank")
    enter(page, world, env={"KEY": "right"})
    show(page, thread)
    write(page, script(say("let in")))
    expect(page.locator(".assistant")).to_contain_text("let in")
    assert world.model.headers[-1]["authorization"] == "Bearer right"
