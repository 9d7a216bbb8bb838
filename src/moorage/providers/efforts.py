"""Choosing the effort to ask for, and learning from a refusal which efforts a model lacks."""

import re
from collections.abc import Collection

from moorage.domain.models import EFFORTS, nearest_effort
from moorage.providers.base import ModelRequest

NO_EFFORTS = "no_efforts"
"""The lesson that a model takes no effort at all. One that lacks a single level has "effort:LEVEL"."""

_ABOUT_EFFORT = re.compile(
    r"effort|not support (thinking|reasoning)|think(ing)? (value|level)|['\"`]reasoning['\"`]", re.I
)
_MUST_THINK = re.compile(r"thinking\.type\.disabled|(thinking|reasoning).{0,60}(mandatory|cannot be disabled)", re.I)


def effort_to_ask(request: ModelRequest, lessons: Collection[str]) -> str | None:
    """Gives the level nearest to the wanted one that the model is not known to lack, or None to name none."""
    wanted = request.known.effort_for(request.effort)
    if wanted is None or NO_EFFORTS in lessons:
        return None
    if f"effort:{wanted}" not in lessons:
        return wanted
    left = tuple(each for each in request.known.efforts or EFFORTS if f"effort:{each}" not in lessons)
    return nearest_effort(wanted, left)


def levels_refused(asked: str | None, objection: str) -> set[str]:
    """Gives the lessons of an objection to one level. It may list the levels that the model has."""
    if asked == "none" and _MUST_THINK.search(objection):
        return {"effort:none", "effort:minimal"}
    if not asked or not _ABOUT_EFFORT.search(objection):
        return set()
    named = {each for each in (*EFFORTS, asked) if re.search(rf"(?<![\w-]){re.escape(each)}(?![\w-])", objection)}
    if others := named - {asked}:
        return {f"effort:{each}" for each in (*EFFORTS, asked) if each not in others}
    return {f"effort:{each}" for each in named}


def is_about_effort(objection: str) -> bool:
    return bool(_ABOUT_EFFORT.search(objection))
