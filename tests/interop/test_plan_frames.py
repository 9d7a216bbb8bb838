"""Plan mode and the model's questions are in Codex's shapes."""

from moorage.testing import call, say

QUESTIONS = [
    {"id": "db", "header": "Store", "question": "Which?", "options": [{"label": "A", "description": "The first"}]},
    {"id": "key", "question": "Key?", "isSecret": True},
]


def test_every_frame_of_a_plan_fits_the_schema(world, codex_schema, codex_frame):
    app = world.app(greet=False)
    app.call("initialize", clientInfo={"name": "test", "version": "1"}, capabilities={"experimentalApi": True})
    codex_schema("CollaborationModeListResponse", app.call("collaborationMode/list"))
    thread, mode = app.thread(), {"mode": "plan", "settings": {"model": "scripted"}}
    steps = call("request_user_input", {"questions": QUESTIONS}), say("<proposed_plan>\n1. A", "\n</proposed_plan>")
    turn = app.begin_turn(thread, *steps, collaborationMode=mode)
    app.send(id=app.take("item/tool/requestUserInput")["id"], result={"answers": {"db": {"answers": ["A"]}}})
    app.end_of(turn)
    codex_schema("ThreadResumeResponse", app.call("thread/resume", threadId=thread))
    assert app.all("item/plan/delta") and app.all("thread/settings/updated") and app.items("plan")
    for frame in [each for each in app.seen if "method" in each]:
        codex_frame(frame)
