"""The web page: links, turns, questions, the pool and Markdown."""

import json
import re
import shutil
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from gateway_wire import Viewer
from harness import TRUSTED, is_alive, outputs, texts, until
from interop.browser import NARROW, enter, expect, link, press, shell, show, tab, write
from loopback_site import Site
from pictures import data_url

from moorage.testing import call, fake_server, say, script, together

ASKS = 'approval_policy = "untrusted"\nsandbox_mode = "danger-full-access"'
RENDER = """async (text) => {
    const { element, show } = (await import("/static/transcript/markdown.js")).markdown();
    const began = performance.now();
    show(text);
    const ms = performance.now() - began;
    const depth = (node) => 1 + [...node.children].reduce((most, child) => Math.max(most, depth(child)), 0);
    return { html: element.innerHTML, ms, depth: depth(element) };
}"""
LOSE_A_REPLY = """async () => {
    const { Disconnected, gateway } = await import("/static/connection/gateway.js");
    const call = gateway.call.bind(gateway);
    gateway.call = async (method, params) => {
        const result = await call(method, params);
        if (method !== "session.create") return result;
        gateway.call = call;
        throw new Disconnected();
    };
}"""


def test_a_link_works_once_leaves_the_address_and_lends_its_environment(world, browser, page):
    world.configure(top='sandbox_mode = "danger-full-access"')
    opened = world.root / "opened"
    fake_browser = {"BROWSER": f"sh -c 'echo \"$0\" > {opened}'"}
    url = world.run("web", env={"LENT": "by the shell", **fake_browser}).stdout.strip()
    page.goto(until(lambda: opened.exists() and opened.read_text().strip()), wait_until="commit")
    expect(page.get_by_text("No threads yet")).to_be_visible()
    assert "code" not in page.url
    expect(page.get_by_label("Directory")).to_have_value(str(world.workspace))

    page.get_by_label("Directory").fill("/no/such/place")
    write(page, script(shell("echo $LENT; exit 3")))
    expect(page.get_by_role("alert")).to_contain_text("/no/such/place")
    page.get_by_label("Directory").fill(str(world.workspace))
    press(page, "Start")
    expect(page.get_by_label("Output")).to_have_text("by the shell")
    page.reload()
    expect(page.locator(".outcome")).to_have_text("exit 3")

    with tab(browser) as second:
        second.goto(url)
        expect(second.get_by_role("alert")).to_contain_text("has been used")
        second.goto(link(world))
        expect(second.locator(".row")).to_have_count(1)


def test_a_new_thread_is_offered_the_configured_models_and_their_efforts(world, page):
    world.configure('models.thinker.efforts = ["low", "max"]')
    page.goto(link(world))
    page.get_by_label("Directory").fill(str(world.workspace))
    page.get_by_label("Model").fill("thinker")
    expect(page.locator("#recent-model option")).to_have_count(2)
    expect(page.get_by_label("Effort").locator("option")).to_have_text(["As configured", "default", "low", "max"])
    page.get_by_label("Effort").select_option("max")
    write(page, script(say("thought through")))
    (request,) = until(lambda: world.model.requests)
    assert (request["model"], request["reasoning"]["effort"]) == ("thinker", "max")


def test_a_turn_is_shown_as_it_goes_and_the_same_after_a_reload(world, page):
    (world.workspace / "a.txt").write_text("one\ntwo\n")
    app = world.app()
    thread = app.thread(**TRUSTED)
    enter(page, world)
    app.turn(thread, say("first"))
    show(page, thread)
    expect(page.locator(".assistant")).to_contain_text("first")
    plan = {"plan": [{"step": "Look", "status": "completed"}, {"step": "Mend", "status": "in_progress"}]}
    patch = "*** Begin Patch\n*** Update File: a.txt\n@@\n one\n-two\n+<b>2</b>\n*** End Patch"
    slow = r"printf '\033[31mred\033[0m 1%%\r100%%\n'; until [ -e go ]; do sleep 0.05; done"
    app.begin_turn(
        thread,
        together(say("I will **look**.", think="Pondering"), call("update_plan", plan)),
        shell(slow, yield_time_ms=30000),
        call("apply_patch", {"input": patch}),
        say("# Done\n", "- <img src=x onerror=alert(1)>", hold="end"),
    )
    expect(page.get_by_label("Output")).to_have_text("100%")
    expect(page.locator(".activity")).to_have_text("2/2 Mend")
    (world.workspace / "go").touch()
    expect(page.locator(".added")).to_have_text("+<b>2</b>")
    expect(page.locator(".prose li")).to_have_text("<img src=x onerror=alert(1)>")
    page.reload()
    expect(page.locator(".prose li")).to_have_text("<img src=x onerror=alert(1)>")
    world.model.release("end")
    expect(page.get_by_role("button", name="Stop")).to_be_hidden()
    live = page.locator(".entries").inner_text()
    assert "Pondering" in live and "I will look." in live
    page.reload()
    expect(page.locator(".entries")).to_have_text(live, use_inner_text=True)


@pytest.mark.skipif(not (shutil.which("bwrap") and shutil.which("curl")), reason="needs bwrap and curl")
def test_a_connection_waits_for_its_approval(world, page):
    viewer = Viewer(world)
    with closing(Site("127.0.0.2")) as site:
        viewer.submit(viewer.create(), site.fetch)
        enter(page, world)
        expect(page.locator(".row .badge")).to_have_text("Approve")
        page.keyboard.press("w")
        card = page.get_by_role("form", name="Approval for a connection")
        expect(card.locator(".command")).to_have_text("127.0.0.2")
        card.get_by_role("button", name="Always approve").click()
        assert viewer.event("message.complete") and site.requests == 1
    assert "127.0.0.2" in world.run("rules", "list").stdout


def test_questions_are_answered_from_the_keyboard_and_hide_nothing(world, page):
    world.configure(top=ASKS, one=fake_server() | {"default_tools_approval_mode": "approve"})
    viewer = Viewer(world)
    thread = viewer.create()
    fields = {
        "name": {"type": "string", "title": "Your name"},
        "count": {"type": "integer", "default": 2},
        "colour": {"type": "string", "oneOf": [{"const": "r", "title": "Red"}]},
        "sizes": {"type": "array", "items": {"enum": ["small", "large"]}},
        "sure": {"type": "boolean"},
        "unfilled": {"type": "string"},
        "malformed": None,
    }
    form = {"message": "Who?", "requestedSchema": {"type": "object", "properties": fields, "required": ["name"]}}
    patch = call("apply_patch", {"input": "*** Begin Patch\n*** Add File: new.txt\n+a\u200bb\n*** End Patch"})
    viewer.submit(thread, shell("touch yes # \u202eon"), patch, call("mcp__one__ask", {"question": form}))
    enter(page, world)
    expect(page).to_have_title("(1) moorage: 1 waiting")
    expect(page.locator(".row .badge")).to_have_text("Approve")
    page.keyboard.press("w")
    expect(page.locator(".command")).to_have_text("touch yes # U+202Eon")
    expect(page.locator(".outcome")).to_have_text("waiting")
    expect(page.get_by_role("button", name="Deny")).to_be_enabled()
    for key in ("a", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.locator(".question .added")).to_have_text("+aU+200Bb")
    page.get_by_label("tell the model why").fill("no hidden characters")
    press(page, "Deny")
    until(lambda: "declined (no hidden characters)" in str(world.model.requests[-1]))

    press(page, "Answer")  # which the browser holds back, for want of a name
    page.get_by_label("Your name").fill("Ann")
    page.get_by_label("colour").select_option("Red")
    page.get_by_label("large").check()
    press(page, "Answer")
    viewer.event("message.complete")
    answer = {"name": "Ann", "count": 2, "colour": "r", "sizes": ["large"], "sure": False}
    assert answer_in(world) == {"action": "accept", "content": answer}
    assert [path.name for path in world.workspace.iterdir()] == ["yes"]
    expect(page).to_have_title("moorage")


def answer_in(world):
    said = outputs(world.model.requests[-1])[-1]
    return json.loads(said[said.index("{") :])["answer"]


def test_steering_queueing_stopping_renaming_searching_and_archiving(world, page):
    enter(page, world)
    write(page, script(say("thinking", hold="first")))
    expect(page.locator(".assistant")).to_contain_text("thinking")
    write(page, "never mind", "Alt+Enter")
    press(page, "Withdraw")
    write(page, script(say("steered", hold="for ever")))
    write(page, script(say("from the queue")), "Alt+Enter")
    expect(page.locator(".note strong")).to_have_text(["Steering", "Queued"])
    world.model.release("first")
    expect(page.locator(".assistant").last).to_contain_text("steered")
    expect(page.locator(".note strong")).to_have_text(["Queued"])
    page.keyboard.press("Control+.")
    expect(page.locator(".notice")).to_have_text("The turn was interrupted.")
    expect(page.locator(".assistant").last).to_contain_text("from the queue")
    assert "never mind" not in texts(world.model.requests[-1], "user")

    press(page, "Rename")
    page.keyboard.type("<i>Tidy</i> up\n")
    expect(page.locator("h1")).to_have_text("<i>Tidy</i> up")
    page.keyboard.type("/nothing like it")
    expect(page.get_by_text("No thread matches")).to_be_visible()
    page.get_by_label("Search threads").fill("tidy")
    expect(page.locator(".row .name")).to_have_text("<i>Tidy</i> up")
    press(page, "Archive")
    page.get_by_label("Search threads").fill("")
    expect(page.locator(".row")).to_have_count(0)
    page.get_by_label("Archived").check()
    page.locator(".row").click()
    press(page, "Unarchive")
    expect(page.locator(".row")).to_have_count(0)


def test_a_deleted_thread_says_so_and_gives_a_message_back(world, page):
    viewer = Viewer(world)
    thread = viewer.create()
    viewer.run(thread, say("first"))
    enter(page, world)
    show(page, thread)
    expect(page.locator(".assistant")).to_contain_text("first")
    viewer.mutate(thread, "delete")
    expect(page.locator(".note strong")).to_have_text("Closed")
    write(page, "anybody there")
    for _ in range(2):
        expect(page.locator(".note span")).to_have_text(["This thread has been deleted, or never existed."])
        expect(page.get_by_label("Message", exact=True)).to_have_value("anybody there")
        page.reload()


def test_a_thread_that_waits_is_counted_however_far_down_the_list(world, page):
    world.configure(top=ASKS)
    viewer = Viewer(world)
    thread = viewer.create()
    viewer.submit(thread, shell("touch yes"))
    viewer.event("approval.request")
    for number in range(101):
        viewer.create(f"later-{number}", title="Later")
    enter(page, world)
    expect(page).to_have_title("(1) moorage: 1 waiting")
    press(page, "95 older")
    expect(page.locator(".row")).to_have_count(101)
    expect(page.locator(".row").first.locator(".badge")).to_have_text("Approve")
    page.keyboard.press("w")
    expect(page.locator(".command")).to_have_text("touch yes")


def test_starting_again_after_a_lost_reply_makes_no_second_thread(world, page):
    enter(page, world)
    page.evaluate(LOSE_A_REPLY)
    write(page, script(say("once")))
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    press(page, "Start")
    expect(page.locator(".assistant")).to_contain_text("once")
    assert len(world.app().call("thread/loaded/list")["data"]) == 1


def test_the_page_finds_the_next_daemon_and_tells_a_stranger_on_its_port_nothing(world, page):
    enter(page, world)
    write(page, script(say("before")))
    expect(page.locator(".assistant")).to_contain_text("before")
    expect(page.get_by_role("button", name="Stop")).to_be_hidden()
    token, url, heard = json.loads(page.evaluate("sessionStorage.token")), world.daemon()["url"], []
    world.kill_daemon()
    expect(page.locator("#link")).to_contain_text("Reconnecting")
    write(page, "never mind")
    press(page, "Withdraw")
    expect(page.get_by_label("Message", exact=True)).to_have_value("never mind")
    write(page, script(say("after")))
    page.get_by_label("Message", exact=True).fill("half a thought")
    expect(page.locator(".note strong")).to_have_text("Not sent yet")

    class Stranger(BaseHTTPRequestHandler):
        def do_POST(self):
            heard.append(f"{self.path} {self.headers} {self.rfile.read(int(self.headers.get('Content-Length', 0)))}")
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b'{"proof": "00"}')

        do_GET = do_POST

    with HTTPServer(("127.0.0.1", int(url.rpartition(":")[2])), Stranger) as stranger:
        threading.Thread(target=stranger.serve_forever, args=(0.02,), daemon=True).start()
        until(lambda: len(heard) >= 2)
        stranger.shutdown()
    assert all(each.startswith("/page/proof") and token not in each for each in heard)
    assert token not in page.evaluate("JSON.stringify([sessionStorage, localStorage])")

    world.run("daemon", "start")
    expect(page.locator(".assistant").last).to_contain_text("after")
    page.reload()
    expect(page.locator(".user")).to_have_count(2)
    expect(page.get_by_label("Message", exact=True)).to_have_value("half a thought")


def test_the_pool_shows_holders_memory_and_logs_and_restarts_a_server(world, page):
    world.configure(one=fake_server())
    app = world.app()
    threads = [app.thread(**TRUSTED) for _ in range(2)]
    for thread, name in zip(threads, ("Alpha", "Beta"), strict=True):
        app.turn(thread, call("mcp__one__read"))
        app.call("thread/name/set", threadId=thread, name=name)
    pid = app.tool(threads[0])["pid"]
    enter(page, world)
    page.keyboard.press("p")
    server = page.get_by_role("region", name="one")
    expect(server.locator(".pid")).to_have_text(f"pid {pid}")
    expect(server.get_by_role("link")).to_have_text(["Alpha", "Beta"])
    expect(server.locator(".memory")).to_contain_text(re.compile(r"\d MB.*Peak"))
    server.get_by_text("Log", exact=True).click()
    press(page, "Restart")
    expect(page.get_by_label("Log of one")).to_contain_text(f"process {pid} has ended")
    assert not is_alive(pid)
    server.get_by_role("link", name="Beta").click()
    expect(page.locator("h1")).to_have_text("Beta")


def test_a_long_thread_on_a_phone_follows_only_at_its_end(world, browser):
    world.configure(one=fake_server())
    app = world.app()
    thread = app.thread(**TRUSTED)
    wide = "x" * 300 + "\n\n```\n" + "y" * 300 + "\n```\n\n|" + "head|" * 40 + "\n|" + "-|" * 40
    app.turn(thread, together(*[call("mcp__one__read")] * 200), say(wide))
    gap = "(box) => box.scrollHeight - box.scrollTop - box.clientHeight"
    with tab(browser, viewport=NARROW, color_scheme="dark") as page:
        enter(page, world)
        show(page, thread)
        scroller = page.get_by_label("Transcript")
        expect(page.locator(".table")).to_be_in_viewport()
        expect(page.locator(".entries > *")).to_have_count(120)
        assert scroller.evaluate("(box) => box.scrollWidth") <= NARROW["width"]

        press(page, "Show earlier messages")
        expect(page.locator(".entries > *")).to_have_count(202)
        top = scroller.evaluate("(box) => box.scrollTop")
        app.turn(thread, say("news"))
        expect(page.locator(".assistant").last).to_contain_text("news")
        assert scroller.evaluate("(box) => box.scrollTop") == top
        press(page, "↓ Latest")
        app.turn(thread, say("more\n\n" * 50))
        expect(page.locator(".assistant").last).to_contain_text("more")
        until(lambda: scroller.evaluate(gap) <= 1)
        page.get_by_role("link", name="All threads").click()
        expect(page.get_by_label("Search threads")).to_be_visible()


def test_markdown_stays_text_and_stays_quick(world, page):
    enter(page, world)
    away = 'target="_blank" rel="noopener noreferrer"'
    for text, html in {
        "a *b* **c *d*** ~~e~~ `*f*` \\*g\\*": "<p>a <em>b</em> <strong>c <em>d</em></strong> <del>e</del> <code>*f*</code> *g*</p>",  # noqa: E501
        "snake_case_name, 2 * 3 * 4, a[0]": "<p>snake_case_name, 2 * 3 * 4, a[0]</p>",
        "<script>alert(1)</script>": "<p>&lt;script&gt;alert(1)&lt;/script&gt;</p>",
        "[a](javascript:alert(1))": '<p><span class="reference" title="javascript:alert(1)">a</span></p>',
        "![a](http://e.test/p)": f'<p><a href="http://e.test/p" title="http://e.test/p" {away}>a</a></p>',
        "(http://e.test/).": f'<p>(<a href="http://e.test/" title="http://e.test/" {away}>http://e.test/</a>).</p>',
        "3. a\r\n   - b\r\n\r\n4. c": '<ol start="3"><li><p>a</p><ul><li><p>b</p></li></ul></li><li><p>c</p></li></ol>',
        "> a\n\n---\n## b": "<blockquote><p>a</p></blockquote><hr><h3>b</h3>",
    }.items():
        assert page.evaluate(RENDER, text)["html"] == html
    assert "<code># not ended</code>" in page.evaluate(RENDER, "```sh\n# not ended")["html"]
    pieces = (
        "[",
        "[a](",
        "*a ",
        "`",
        "` ``",
        "> ",
        "- ",
        "|",
        "a|\n",
        "|-\n",
        " ",
        "\n",
        "http://",
        "<http:",
        "_",
        "\\",
    )
    for text in (*(piece * (200_000 // len(piece)) for piece in pieces), "*a " * 30_000 + "a* " * 30_000):
        shown = page.evaluate(RENDER, f"{text}x")
        assert shown["ms"] < 3000 and shown["depth"] < 50, (text[:10], shown["ms"], shown["depth"])
    unwatched = page.context.new_page()  # where breaking the policy does not fail the test
    unwatched.goto(page.url)
    with pytest.raises(Exception, match=r"Trusted|blocked by CSP"):
        unwatched.evaluate("document.body.innerHTML = '<b>'")


def test_a_thread_of_large_images_is_fetched_a_few_at_a_time(world, page):
    app = world.app()
    thread = app.thread()
    for seed in range(3):
        parts = [{"type": "text", "text": f"picture {seed}"}, {"type": "image", "url": data_url(seed, 3_200_000)}]
        app.end_of(app.call("turn/start", threadId=thread, input=parts)["turn"]["id"])
    enter(page, world)
    show(page, thread)
    expect(page.locator(".user p")).to_have_text(["picture 1", "picture 2"])
    press(page, "Show earlier messages")
    expect(page.locator(".user img")).to_have_count(3)
    app.call("thread/name/set", threadId=thread, name="Pictures")  # which makes the page resume
    expect(page.get_by_role("heading", name="Pictures")).to_be_visible()
    app.turn(thread, say("news"))
    expect(page.locator(".assistant").last).to_contain_text("news")
    expect(page.locator(".user img")).to_have_count(3)
    expect(page.get_by_role("button", name="Show earlier messages")).to_be_hidden()
