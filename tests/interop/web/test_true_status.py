"""What the page says of commands, edits, questions and servers is true."""

import json
import os
import re
import shlex
import sys
from base64 import b64decode

from gateway_wire import Viewer
from harness import TRUSTED, is_alive, until, wrapped
from interop.browser import double_click, enter, expect, press, shell, show, write
from pictures import data_url

from moorage.testing import call, fake_server, say, script

UNCONFINED = 'sandbox_mode = "danger-full-access"'
SERVER = "import os, socket, time; s = socket.create_server(('127.0.0.1', 0)); "
SERVER += "print('up', s.getsockname()[1], os.getpid(), flush=True); time.sleep(600)"


def test_a_long_command_is_one_row_until_its_real_exit(world, page):
    world.configure(top=UNCONFINED)
    enter(page, world)
    command = "echo collecting; until [ -e go ]; do sleep 0.05; done; echo 2 FAILED; exit 1"
    write(page, script(shell(command, yield_time_ms=250), say("It goes on.")))
    expect(page.locator(".assistant")).to_contain_text("It goes on.")
    for _ in range(2):
        page.reload()
        expect(page.locator(".outcome")).to_have_text("running")
        expect(page.locator(".step .output")).to_have_text("collecting")
    (world.workspace / "go").touch()
    for _ in range(2):
        expect(page.locator(".outcome")).to_have_text("exit 1")
        expect(page.locator(".step .output")).to_have_text("collecting\n2 FAILED")
        expect(page.locator(".commands")).to_be_hidden()
        page.reload()


def test_background_commands_are_listed_and_a_double_click_stops_one(world, page):
    world.configure(top=UNCONFINED)
    enter(page, world)
    serve = shell(f"exec {shlex.join([sys.executable, '-c', SERVER])}", yield_time_ms=250)
    write(page, script(serve, serve, say("Both are up.")))
    page.get_by_text("2 background commands").click()
    rows = page.locator(".running")
    expect(rows.get_by_label("Latest output")).to_contain_text(["up", "up"])
    (_, port, first), (_, _, second) = (each.split() for each in rows.get_by_label("Latest output").all_inner_texts())
    expect(rows.first.get_by_role("link")).to_have_text(f":{port}")
    expect(rows.first).to_contain_text(re.compile(r"\d MB"))
    double_click(rows.last.get_by_role("button"))
    expect(rows).to_have_count(1)
    until(lambda: not is_alive(int(second)))
    expect(page.locator(".step").last).not_to_have_attribute("data-status", re.compile("running|completed"))
    assert is_alive(int(first))
    press(page, "Stop the command")
    expect(page.locator(".commands")).to_be_hidden()


def test_opening_a_thread_that_had_no_local_client_leaves_its_server_running(world, page):
    viewer = Viewer(world)
    thread = viewer.create(sandbox="danger-full-access")
    viewer.run(thread, shell(f"exec {shlex.join([sys.executable, '-c', SERVER])}", yield_time_ms=250))
    enter(page, world, env={"WHOSE": "the link's"})
    show(page, thread)
    write(page, script(shell("echo $WHOSE; exit 1")))
    expect(page.locator(".step .output").last).to_have_text("the link's")
    page.get_by_text("1 background command").click()
    expect(page.get_by_label("Latest output")).to_contain_text("up")
    pid = int(page.get_by_label("Latest output").inner_text().split()[-1])
    assert is_alive(pid)
    press(page, "Stop the command")
    until(lambda: not is_alive(pid))


def test_a_failed_edit_names_its_file_and_the_reason(world, page):
    (world.workspace / "a.txt").write_text("one\n")
    enter(page, world)
    patch = "*** Begin Patch\n*** Update File: a.txt\n@@\n-absent\n+two\n*** End Patch"
    write(page, script(call("apply_patch", {"input": patch})))
    expect(page.locator(".step summary > *")).to_contain_text(["Edit", "a.txt", "failed"])
    expect(page.locator(".subject")).to_have_text("a.txt")
    expect(page.get_by_label("Output")).to_contain_text("does not match")
    expect(page.locator(".removed")).to_have_text("-absent")


def test_an_approval_keeps_its_sentences_apart(world, page):
    enter(page, world)
    write(page, script(shell("touch a", sandbox_permissions="require_escalated", justification="I need `touch`")))
    reason, question = page.locator(".question-body > p").nth(0), page.locator(".question-body > p").nth(1)
    expect(reason).to_contain_text("I need `touch`. It would")
    expect(question).to_have_text(f"Run this in {world.workspace}?")


def test_a_tools_images_are_shown_but_stay_out_of_snapshots(world, page):
    world.configure(one=fake_server())
    data = data_url(1, 3000).partition(",")[2]
    (world.workspace / "a.png").write_bytes(b64decode(data))
    result = json.dumps({"content": [{"type": "image", "mimeType": "image/png", "data": data}]})
    viewer = Viewer(world)
    thread = viewer.create()
    viewer.run(thread, call("view_image", {"path": "a.png"}), call("mcp__one__reply", {"before": result}))
    viewed = next(each for each in viewer.snapshot(thread)["messages"] if each["role"] == "tool")
    assert viewed["image_count"] == 1 and data not in str(viewed)
    ids = {"session_id": thread, "admission_id": viewed["admission_id"], "tool_call_id": viewed["tool_call_id"]}
    assert viewer.refusal("session.image", **ids, index=1)["reason"] == "not_found"
    enter(page, world)
    show(page, thread)
    expect(page.locator(".step img")).to_have_count(2)
    expect(page.locator(".step img").last).to_have_attribute("src", f"data:image/png;base64,{data}")
    expect(page.locator(".step").last).not_to_contain_text("is attached")
    page.locator(".picture").first.click()
    expect(page.locator(".picture").first).to_have_attribute("aria-pressed", "true")


def test_a_crashed_server_is_called_so_and_a_restart_tells_its_outcome(world, page):
    broken = world.root / "broken"
    world.configure(one=wrapped(fake_server(), f'[ -e {broken} ] && echo no luck >&2 && exit 3; exec "$@"'))
    app = world.app()
    thread = app.thread(**TRUSTED)
    os.kill(app.tool(thread)["pid"], 9)
    enter(page, world)
    page.keyboard.press("p")
    server = page.get_by_role("region", name="one")
    expect(server.locator(".badge")).to_have_text("crashed")
    broken.touch()
    press(page, "Restart")
    expect(server.get_by_role("status")).to_have_text("It failed to start.")
    expect(server.locator(".badge")).to_have_text("failed to start")
    expect(server.locator(".problem")).to_contain_text("no luck")
    broken.unlink()
    press(page, "Restart")
    expect(server.get_by_role("status")).to_have_text("Restarted.")
    expect(server.locator(".badge")).to_have_text("ready")
    expect(server.locator(".problem")).to_be_hidden()
    os.kill(app.tool(thread)["pid"], 9)
    expect(server.locator(".badge")).to_have_text("crashed")
    expect(server.get_by_role("status")).to_have_text("")
