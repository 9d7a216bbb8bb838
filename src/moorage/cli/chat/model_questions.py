"""Putting the model's own questions to the person in a chat."""

from collections.abc import Mapping, Sequence
from typing import Any

from rich.text import Text

from moorage.cli.chat.screen import Screen
from moorage.cli.ui.styled import Hanging, marked, note, plain

_SKIP = "-"


async def ask_questions(screen: Screen, questions: Sequence[Mapping[str, Any]], asker: str) -> Mapping[str, Any]:
    """Asks each question in turn, and returns the reply. If they are withdrawn, the answers so far stay in sight."""
    answers = {}
    for number, question in enumerate(questions, 1):
        options, is_secret = question.get("options") or [], bool(question.get("isSecret"))
        count = f" ({number} of {len(questions)})" if len(questions) > 1 else ""
        text = ": ".join(filter(None, [asker, question["header"], question["question"]]))
        screen.print([Text(), marked("? ", text + count, "bold yellow", "bold"), *map(_option, enumerate(options, 1))])
        labels = {str(place): each["label"] for place, each in enumerate(options, 1)}
        how = "Type a number or your own answer" if options else "Type your answer"
        prompt = f"{how}{', which stays hidden' * is_secret}. {_SKIP} skips."
        if number == 1:
            await screen.pause_in_typing()
        while not (line := await screen.read_line(prompt, is_secret=is_secret, can_switch=True)):
            pass  # a second Enter answers nothing
        if line == _SKIP:
            screen.print([note("  You skipped it.")])
        else:
            answers[question["id"]] = {"answers": [answer := labels.get(line, line)]}
            screen.print([note(f"  You answered: {'(hidden)' if is_secret else answer}")])
    return {"answers": answers}


def _option(numbered: tuple[int, Mapping[str, Any]]) -> Hanging:
    number, option = numbered
    about = plain(f"  {option['description']}", "dim")
    return Hanging(Text(f"  {number}. ", "yellow"), Text.assemble(plain(option["label"]), about))
