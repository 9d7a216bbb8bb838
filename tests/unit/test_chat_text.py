"""What a chat makes of text, apart from any terminal."""

import re

from hypothesis import given
from hypothesis import strategies as st
from rich.console import Group

from moorage.cli.chat.history import InputHistory
from moorage.cli.ui.items import diffs
from moorage.cli.ui.markdown import MarkdownStream, markdown
from moorage.cli.ui.styled import new_console, output_lines
from moorage.client import Change

PIECES = [
    "\n",
    "\n\n",
    "```",
    "```py\n",
    "- ",
    "1. ",
    "> ",
    "# ",
    "|",
    "|a|b|\n|-|-|\n",
    "**",
    "`",
    "[a](",
    ")",
    "![",
    "  ",
]
PIECES += ["word ", "\x1b", "]0;", "\x07", "\x9b", "\r", "\t", "\x0c", "&#27;", "&#x202e;", "[red]", "<b>", '"""', "漢"]


def drawn(block, *, is_styled=False, width=30):
    console = new_console(is_styled=is_styled)
    console.width = width
    with console.capture() as capture:
        console.print(Group(*block), crop=False)
    return capture.get()


@given(st.lists(st.sampled_from(PIECES), max_size=30), st.integers(1, 40))
def test_markdown_is_harmless_and_the_same_however_it_is_split(pieces, width):
    stream, streamed, pending = MarkdownStream(), [], []
    for piece in pieces:
        streamed += stream.feed(piece)
        pending += stream.pending()
    streamed += stream.finish()
    assert drawn(streamed, width=width) == drawn(markdown("".join(pieces)), width=width)
    shown = re.sub(r"\x1b\[[\d;]*m", "", drawn(streamed + pending, is_styled=True, width=width))
    assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]", shown)


def test_markdown_loses_no_text():
    source = "## Use `List<T>` <here>\n\n\n- [docs](http://a.b) and words that wrap\n1. run\n   ```sh\n   " + "x " * 20
    assert drawn(markdown(source + "y\n   ```\n|a|b|\n|-|-|\n|1|2|")).split("\n")[:8] == [
        "Use List<T> <here>",
        "",
        "• docs (http://a.b) and words",
        "  that wrap",
        "1. run",
        "```sh",
        "x " * 20 + "y",
        "```",
    ]


def test_a_table_loses_no_cell():
    assert "either" in drawn(markdown("|op|means|\n|-|-|\n|`a|b`|either|"))
    assert "─" in drawn(markdown("|op|means|\n|-|-|\n|`a\\|b`|either| \n|c|d"))
    for width in range(10, 90):
        shown = drawn(markdown("|head" * 12 + "|\n" + "|-" * 12 + "|\n" + "|漢字" * 12 + "|"), width=width)
        assert shown.count("漢") == shown.count("字") == 12


def test_a_diff_shows_a_carriage_return_that_ends_no_line():
    change = Change(path="/w/a\r.py", kind="add", diff="# note\rrun()\r\nend\r\n", move_path=None)
    assert drawn(diffs([change], "/w", None)) == "* Add a\\r.py +2 -0\n  +# note\\rrun()\n  +end\n"


def test_a_long_paragraph_is_given_out_early_but_not_past_markup_that_may_still_close():
    source = "- " + "a `*b` snake_case [1] c " * 8 + "**" + "bold " * 30 + "end** d"
    stream, console, early = MarkdownStream(), new_console(is_styled=False), []
    console.width = 30
    for character in source[:-4]:
        early += stream.feed(character) + stream.overflow(console)
    assert drawn(early).count("snake_case") >= 7 and "bold" not in drawn(early)
    assert drawn(early + stream.feed(source[-4:]) + stream.finish()) == drawn(markdown(source))


def test_output_loses_its_colours_and_all_but_the_last_state_of_a_progress_bar():
    assert output_lines("\x1b[31mred\x1b[0m\r\n10%\r100%\n\x1b]0;title\x07end\x1b[3") == ["red", "100%", "end"]


def test_the_history_survives_damage_and_stays_bounded(tmp_path):
    (tmp_path / "chat_history").write_bytes(b'"old"\n' * 200_000 + b"\xff{\n")
    for text in ("two\nlines", " secret"):
        InputHistory(str(tmp_path)).store_string(text)
    entries = InputHistory(str(tmp_path)).load_history_strings()
    assert [next(entries), next(entries)] == ["two\nlines", "old"]
    assert (tmp_path / "chat_history").stat().st_size < 600_000
