"""What the user has typed is never lost."""

from gateway_wire import Viewer
from harness import outputs, texts
from interop.browser import enter, expect, press, shell, show, write

from moorage.testing import call, fake_server, say, script

FIELDS = {
    "name": {"type": "string", "title": "Your name"},
    "colour": {"type": "string", "enum": ["red", "blue"]},
    "sizes": {"type": "array", "items": {"enum": ["small", "large"]}, "minItems": 1},
}
FORM = {"message": "Who?", "requestedSchema": {"type": "object", "properties": FIELDS, "required": ["name", "sizes"]}}


def test_a_steer_is_shown_after_a_reload_whoever_sent_it(world, page):
    viewer = Viewer(world)
    thread = viewer.create()
    viewer.submit(thread, say("busy", hold="first"))
    enter(page, world)
    show(page, thread)
    expect(page.locator(".assistant")).to_contain_text("busy")
    write(page, "go left")
    expect(page.locator(".note span")).to_have_text("go left")
    viewer.call("session.steer", session_id=thread, execution_generation=1, text="go right")
    for _ in range(2):
        expect(page.locator(".note")).to_have_text(["Steeringgo left", "Steeringgo right"])
        page.reload()
    world.model.release("first")
    viewer.event("message.complete")
    expect(page.locator(".user")).to_have_count(3)
    expect(page.locator(".note")).to_have_count(0)
    assert str(texts(world.model.requests[-1], "user")).count("go left") == 1


def test_a_half_filled_form_outlives_another_view_and_a_reload(world, page):
    world.configure(one=fake_server())
    enter(page, world)
    write(page, script(call("mcp__one__ask_quietly", {"question": FORM})))
    expect(page.locator(".question .field:has(.required) > :first-child")).to_contain_text(["Your name", "sizes"])
    page.get_by_label("Your name").fill("Ann")
    page.get_by_label("colour").select_option("blue")
    page.get_by_label("large").check()
    page.get_by_role("link", name="Pool").click()
    page.go_back()
    expect(page.get_by_label("Your name")).to_have_value("Ann")
    page.reload()
    press(page, "Answer")
    expect(page.locator(".assistant")).to_contain_text("done")
    assert all(word in outputs(world.model.requests[-1])[-1] for word in ("Ann", "blue", "large"))
    expect(page.locator(".note")).to_have_count(0)
    assert "Ann" not in page.evaluate("JSON.stringify(sessionStorage)")


def test_an_answer_stays_in_sight_if_its_question_closes_first(world, page):
    world.configure(top='approval_policy = "untrusted"')
    enter(page, world)
    write(page, script(shell("touch a")))
    page.get_by_label("tell the model why").fill("use the other file")
    page.reload()
    expect(page.get_by_label("tell the model why")).to_have_value("use the other file")
    press(page, "Stop")
    expect(page.locator(".note span")).to_have_text("use the other file")
    press(page, "Discard")
    expect(page.locator(".note")).to_have_count(0)
