"""`moorage daemon run --listen` with a browser, the SDK and Postgres. test_tui.py has Codex."""

import sys
from subprocess import run

from harness import PATIENCE, TRUSTED, until
from interop.browser import expect, launched, press, tab
from interop.postgres import query
from remote import TOKEN, Served

from moorage.testing import say, script

SDK = """
import asyncio, sys
from moorage.client import AppServer

async def main(url, token, cwd):
    async with AppServer.connect(url, token=token) as server:
        thread = await server.start_thread(cwd=cwd)
        print((await server.start_turn(thread.id, sys.argv[3])).text)

asyncio.run(main(sys.argv[1], input(), sys.argv[2]))
"""


def test_the_page_takes_the_token_over_https_and_outlives_a_restart(world):
    served = Served(world).wait()
    with launched() as browser, tab(browser, ignore_https_errors=True) as page:
        page.goto(served.url)
        expect(page.get_by_role("heading", name="This daemon needs its token.")).to_be_visible()
        page.get_by_label("Token").fill("wröng")
        press(page, "Connect")
        expect(page.get_by_role("heading", name="That token is wrong")).to_be_visible()
        page.get_by_label("Token").fill(f" {TOKEN} ")
        page.keyboard.press("Enter")
        expect(page.get_by_text("No threads yet")).to_be_visible()
        page.get_by_label("Directory").fill(str(world.workspace))
        page.get_by_label("Message", exact=True).fill(script(say("Far", " away.")))
        page.keyboard.press("Enter")
        expect(page.locator("main").get_by_text("Far away.", exact=True)).to_be_visible()

        served.process.terminate()
        expect(page.locator("#link")).to_have_text("Reconnecting to the daemon, so do not reload.")
        served.process.wait(PATIENCE)
        Served(world, address=f"127.0.0.1:{served.port}").wait()
        expect(page.locator("#link")).to_have_text("")
        page.reload()
        expect(page.locator("main").get_by_text("Far away.", exact=True)).to_be_visible()


def test_the_sdk_connects_with_wss(world):
    served = Served(world).wait()
    command = [sys.executable, "-c", SDK, f"wss://localhost:{served.port}", world.workspace, script(say("Hello."))]
    env = world.env | {"SSL_CERT_FILE": served.certificate}
    done = run(command, input=TOKEN, env=env, capture_output=True, text=True, timeout=PATIENCE)
    assert done.stdout.strip() == "Hello.", done.stderr


def test_a_node_is_ready_only_with_a_lease_and_until_it_drains(cluster, postgres):
    a, b = cluster.node("a", lease_seconds=3), cluster.node("b", lease_seconds=3)
    first, second = (each.wait() for each in (Served(a), Served(b)))
    addresses = "SELECT address FROM moorage_nodes ORDER BY name"
    until(lambda: query(cluster.url, addresses) == [(first.url,), (second.url,)])
    postgres.stop()
    try:
        until(lambda: first.get("/readyz").text == "no lease\n")
        assert (first.get("/readyz").status, first.get("/healthz").status) == (503, 200)
    finally:
        postgres.start()
    until(lambda: first.get("/readyz").status == second.get("/readyz").status == 200)

    here, there = first.app(), second.app()
    thread = here.thread(cwd=str(cluster.workspace), **TRUSTED)
    here.turn(thread, say("One."))
    there.call("thread/resume", threadId=thread)
    assert a.run("daemon", "drain").returncode == 0
    assert (first.get("/readyz").status, first.get("/readyz").text) == (503, "draining\n")
    here.turn(thread, say("Two."))
    assert cluster.owner(thread) == "b"
