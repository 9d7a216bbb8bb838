"""The keys of `[tui]` that the chat reads. They are Codex's, and its others have no effect."""

from typing import NamedTuple

from moorage.config.table import Table

TURN_END, QUESTION = "agent-turn-complete", "approval-requested"


class TuiSettings(NamedTuple):
    """How a chat calls for its person."""

    notifications: tuple[str, ...] = (TURN_END, QUESTION)
    method: str = "auto"
    even_if_watched: bool = False
    sets_title: bool = True


def read_tui(root: Table) -> TuiSettings:
    tui = root.table("tui")
    if isinstance(tui.values.get("notifications"), list):
        kinds = tui.texts("notifications")
    else:
        kinds = (TURN_END, QUESTION) if tui.flag("notifications", True) else ()
    return TuiSettings(
        kinds,
        tui.choice("notification_method", ("auto", "osc9", "bel"), "auto"),
        tui.choice("notification_condition", ("unfocused", "always"), "unfocused") == "always",
        "terminal_title" not in tui or bool(tui.texts("terminal_title")),
    )
