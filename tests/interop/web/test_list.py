"""The page's list of threads: its projects, its order and its search."""

import subprocess
from contextlib import closing

from chat_terminal import Terminal
from gateway_wire import Viewer
from interop.browser import enter, expect, press
from saved_conversations import codex_turn, rollout

from moorage.testing import say, script


def begin(viewer, directory, title):
    directory.mkdir(parents=True, exist_ok=True)
    return viewer.call("session.create", request_id=title, cwd=str(directory), title=title)["session_id"]


def test_threads_are_grouped_by_project_under_names_that_tell_them_apart(world, page):
    viewer, shop = Viewer(world), world.root / "shop/api"
    subprocess.run(["git", "init", "-q", shop], check=True)
    begin(viewer, world.root / "blog/api", "Feed")
    for number in range(7):
        begin(viewer, world.root / "notes", f"Note {number}")
    begin(viewer, shop / "src", "Prices")
    begin(viewer, shop, "Cart")
    enter(page, world)
    notes = [f"Note {number}" for number in reversed(range(7))]
    lines = page.locator("#threads :is(h2, .name)")
    expect(lines).to_have_text(["shop/api", "Cart", "Prices", "notes", *notes[:5], "blog/api", "Feed"])
    expect(page.locator(".row .where")).to_have_text(["src"])
    press(page, "2 older")
    expect(page.locator(".row .name")).to_have_text(["Cart", "Prices", *notes, "Feed"])
    press(page, "New thread in blog/api")
    expect(page.get_by_label("Directory")).to_have_value(str(world.root / "blog/api"))


def test_a_row_keeps_its_place_while_its_thread_works(world, page):
    viewer = Viewer(world)
    first, second = (begin(viewer, world.workspace, title) for title in ("First", "Second"))
    for thread, name in ((first, "first"), (second, "second")):
        viewer.submit(thread, say("working", hold=name))
    enter(page, world)
    expect(page.locator(".row .badge")).to_have_text(["Working", "Working"])
    names = page.locator(".row .name").all_inner_texts()
    viewer.close()
    world.model.release(names[-1].lower())
    expect(page.locator(".row").last).not_to_contain_text("Working")
    expect(page.locator(".row .name")).to_have_text(names)


def test_a_thread_says_whether_it_is_the_chats_or_imported(world, page):
    codex = world.root / "codex"
    rollout(codex, 1, codex_turn("first", "A"), cwd=str(world.workspace), source="cli")
    assert world.run("threads", "import", env={"CODEX_HOME": str(codex)}).returncode == 0
    with closing(Terminal(world, "chat", script(say("from ", "the chat")))) as chat:
        chat.wait_for("from the chat")
        enter(page, world)
        expect(page.locator(".row .where")).to_have_text(["terminal", "imported"])


def test_a_search_finds_later_words_and_archived_threads_and_enter_waits_for_it(world, page):
    viewer = Viewer(world)
    old = begin(viewer, world.root / "shop", "Cart")
    viewer.run(old, say("Hello."))
    viewer.run(old, say("The <b>rounding</b> of ", "pri", "ces is off by a cent."))
    viewer.mutate(old, "archive", archived=True)
    viewer.run(begin(viewer, world.root / "blog", "Feed"), say("Nothing of the kind."))
    enter(page, world)
    search = page.get_by_label("Search threads")
    search.fill("prices rounding")
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text("Cart")
    expect(page.locator(".row .where")).to_have_text(["shop · archived"])
    expect(page.locator(".excerpt")).to_contain_text("<b>rounding</b>")
    expect(page.locator(".excerpt mark").first).to_have_text("rounding")
    search.fill("blog")
    expect(page.locator(".row .name")).to_have_text(["Feed"])
    search.fill('"no such (words')
    page.keyboard.press("Enter")
    expect(page.get_by_text("No thread matches.")).to_be_visible()
    expect(page.locator("h1")).to_have_text("Cart")
