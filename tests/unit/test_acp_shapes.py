"""What editors are shown, apart from any connection."""

import asyncio

import pytest

from moorage.domain import events as e
from moorage.domain.items import AgentMessage, CommandRun, FileChange
from moorage.domain.settings import Sandbox, ThreadSettings
from moorage.domain.state import fold
from moorage.fronts.acp.prompt import Prompt
from moorage.fronts.acp.render import diffs as render_diffs
from moorage.fronts.acp.render import questions as render_questions
from moorage.fronts.acp.render import settings as render_settings
from moorage.fronts.acp.render import text as render_text
from moorage.fronts.acp.render import updates as render
from moorage.wire.acp import Abilities

SETTINGS = ThreadSettings(cwd="/p", model="m", provider="p", approval="on-request", sandbox=Sandbox("workspace-write"))
NO_NEWLINE = "\\ No newline at end of file\n"


def transcript(**abilities):
    state = fold("t", [e.Record(1, 0, e.ThreadCreated(SETTINGS, "vscode"))])
    return render.UpdateRenderer(state, Abilities(**abilities), render_settings.Choices(SETTINGS, {}))


@pytest.mark.parametrize(
    ("kind", "diff", "texts", "line"),
    [
        ("add", "a\n", [(None, "a\n")], None),
        ("delete", "a\n", [("a\n", "")], None),
        (
            "update",
            "@@ -4,2 +4,2 @@\n a\r\n-b\r\n+c\r\n@@ -30 +30,0 @@\n--- d\n",
            [("a\r\nb\r\n", "a\r\nc\r\n"), ("-- d\n", "")],
            5,
        ),
        ("update", f"@@ -1 +1 @@\n-a\n{NO_NEWLINE}+b\u2028c\n{NO_NEWLINE}", [("a", "b\u2028c")], 1),
        ("update", "@@ -1,2 +1,2 @@\n \n-@@ -1 +1 @@\n+\n", [("\n@@ -1 +1 @@\n", "\n\n")], 2),
    ],
)
def test_a_diff_has_the_exact_text_of_each_side(kind, diff, texts, line):
    change = FileChange("/p/f", kind, diff)
    assert [(each["oldText"], each["newText"]) for each in render_diffs.diffs(change)] == texts
    assert render_diffs.location(change).get("line") == line


def test_text_from_tools_and_servers_stays_text():
    assert render_text.output("```\n![x](y)\x1b[2J")[0]["content"]["text"] == "````\n```\n![x](y)\n````"
    assert render_text.prose("![x](y) <img>") == "![x]\\(y) \\<img>"
    assert render_text.title("ls\nrm \u202ex") == "ls ⏎ rm \\u202ex"


def test_an_approval_shows_all_of_a_command_that_its_title_cuts_short():
    command = f"sh -c 'echo {'x' * 500}; rm y'"
    card = transcript().card(CommandRun(id="c", name="", arguments="{}", command=command, cwd="/p"))
    asked = e.CommandApproval(id=1, turn_id="t", item_id="c", grants=("g",), command=command, cwd="/p", unconfined=True)
    shown = render_questions.permission(asked, card)["toolCall"]
    assert "rm y" not in shown["title"] and all(
        each in str(shown["content"]) for each in ("rm y", "outside the sandbox")
    )


def test_an_editor_that_missed_the_end_of_a_message_is_sent_the_rest():
    shown, news = (
        transcript(),
        [e.Delta("t", "m", "message", "one "), e.ItemCompleted("t", AgentMessage("m", "one two"))],
    )
    assert [update["content"]["text"] for each in news for update in shown.updates(each)] == ["one ", "two"]


@pytest.mark.parametrize(
    ("streamed", "printed", "whole"),
    [
        ("a\r\n", "a\n", "a\r\n"),
        ("a\n", "a\nb\n", "a\nb\n"),
        ("a\nb\n", "a\n[cut]\nz\n", "a\nb\n\n[…]\na\n[cut]\nz\n"),
    ],
)
def test_a_terminal_gets_the_end_of_the_output_once(streamed, printed, whole):
    run = CommandRun(id="c", name="", arguments="{}", command="sh -c make", cwd="/p", printed=printed)
    shown = transcript(shows_terminals=True)
    news = [e.ItemStarted("t", run), e.Delta("t", "c", "output", streamed), e.ItemCompleted("t", run)]
    metas = [update["_meta"] for each in news for update in shown.updates(each)]
    assert "".join(meta["terminal_output"]["data"] for meta in metas if "terminal_output" in meta) == whole


async def stop_reason(*news):
    prompt = Prompt(1)
    for each in (*news, e.TurnEnded("t", "failed", "why")):
        prompt.follow(each)
    return (await prompt.reply)["stopReason"]


def test_a_failed_turn_never_has_the_stop_reason_of_a_success():
    cut, step = e.CutOff("", "t", is_for_length=True), e.UsageReported("t", e.Usage(), e.Usage())
    assert asyncio.run(stop_reason(step, cut)) == "max_tokens"
    assert asyncio.run(stop_reason(step)) == "max_turn_requests"
    assert asyncio.run(stop_reason(e.CutOff("", "t", is_for_length=False))) == "max_turn_requests"
    assert asyncio.run(stop_reason(e.CutOff("", "t", is_for_length=False, is_refusal=True))) == "refusal"
