"""The chat's status line, and its ways of calling for the person."""

import asyncio
import json
import time

import pytest

from moorage.cli.chat.attention.alerts import claim, ring
from moorage.cli.chat.status import Part, fitted
from moorage.config.layers import Layer
from moorage.config.table import Table
from moorage.config.tui import TuiSettings, read_tui
from moorage.domain.errors import ConfigError


def test_a_line_shortens_and_then_drops_what_matters_least():
    parts = [Part(3, "模型"), Part(1, "read-only"), Part(2, "9% of context", short="9%"), Part(0, "/help")]
    assert [fitted(parts, width).plain for width in (40, 39, 31, 20, 8, 3)] == [
        "模型 · read-only · 9% of context · /help",
        "模型 · read-only · 9% of context",
        "模型 · read-only · 9%",
        "模型 · 9% of context",
        "模型",
        "模…",
    ]


@pytest.mark.parametrize(
    ("method", "variable", "sent"),
    [
        ("auto", "", "\x1b]9;Done; a\\x07\x1b\\\a"),
        ("bel", "", "\a"),
        ("osc9", "TMUX", "\x1bPtmux;\x1b\x1b]9;Done; a\\x07\x1b\x1b\\\x1b\\"),
    ],
)
def test_a_notification_is_text(method, variable, sent, monkeypatch, capsys):
    monkeypatch.setattr("os.environ", {variable: "1"})
    ring("Done;\na\a", method)
    assert capsys.readouterr().out == sent


def test_one_chat_announces_each_event(tmp_path, monkeypatch):
    monkeypatch.setenv("MOORAGE_HOME", str(tmp_path))
    (claims := tmp_path / "run/chat-alerts").parent.mkdir()
    claims.write_text(json.dumps([["taken", 1, time.time() + 2], ["old", 1, 0]]))
    assert [asyncio.run(claim(each)) for each in ("taken", "old", "new", "new")] == [False, True, True, True]
    claims.write_text("[[")
    assert asyncio.run(claim("taken"))


def test_codexs_keys_are_read():
    def read(**tui):
        return read_tui(Table({"tui": tui}, [Layer("config.toml", {"tui": tui})]))

    assert read(theme="dark") == TuiSettings()
    assert read(notifications=False, terminal_title=[]) == TuiSettings((), sets_title=False)
    chosen = read(notifications=["approval-requested"], notification_method="bel", notification_condition="always")
    assert chosen == TuiSettings(("approval-requested",), "bel", even_if_watched=True)
    with pytest.raises(ConfigError, match=r"tui\.notification_method .* auto, osc9, bel"):
        read(notification_method="bell")
