"""The command that sets and shows a thread's goal."""

from moorage.cli.chat.commands.base import Chat, Command
from moorage.cli.chat.status import goal_state
from moorage.cli.ui.items import Block
from moorage.cli.ui.styled import marked, note
from moorage.domain.errors import InvalidInputError

_STATUSES = {"pause": "paused", "resume": "active"}
_ADVICE = "/goal takes an objective, or pause, resume, clear, or budget and a number of tokens."


async def _goal(chat: Chat, words: str) -> Block:
    thread = chat.thread
    match words.lower().split():
        case []:
            if not (goal := (await thread.request("thread/goal/get"))["goal"]):
                return [note("This thread has no goal. /goal OBJECTIVE sets one, and it works until that is reached.")]
            return [marked("", goal["objective"], style="bold"), note(f"The {goal_state(goal)}."), note(_ADVICE)]
        case ["clear"]:
            reply = await thread.request("thread/goal/clear")
            return [] if reply["cleared"] else [note("This thread has no goal.")]
        case [word] if word in _STATUSES:
            await thread.request("thread/goal/set", status=_STATUSES[word])
        case ["budget", *rest] if len(rest) < 2:
            if not (tokens := "".join(rest).replace(",", "").replace("_", "")).isdecimal() or len(tokens) > 15:
                raise InvalidInputError("/goal budget takes a number of tokens, as in /goal budget 200000.")
            await thread.request("thread/goal/set", tokenBudget=int(tokens))
        case _:
            await thread.request("thread/goal/set", objective=words, status="active")
    return []


COMMANDS = [
    Command("goal", "[OBJECTIVE]", "work until it is reached; or pause, resume, clear, budget N", _goal, sends=True)
]
