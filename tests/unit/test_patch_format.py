"""Reading patches, alone and inside shell commands."""

import shlex
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from moorage.tools.patch.format import GUIDE, PatchError, from_shell, parse
from moorage.tools.patch.operations import MAX_FILES, Hunk, Operation

PATCH = "*** Begin Patch\n*** Update File: tide.py\n@@\n low\n-it's $HOME\n+high\n*** End Patch\n"


def operations(*lines):
    return parse("\n".join(["*** Begin Patch", *lines, "*** End Patch"])).operations


def test_the_example_in_the_guide_is_a_patch():
    add, update, delete = parse(GUIDE.split("\n\n")[1]).operations
    assert add.content == "Each line of a new file starts with a plus.\n"
    assert (update.move_to, update.hunks[0].anchors) == ("src/cart.py", ("def total(items):",))
    assert delete == Operation("delete", "old.txt")


@pytest.mark.parametrize(
    "text",
    [
        f"\n  {PATCH}\n\n",
        f"```diff\n{PATCH}```\n",
        PATCH.replace("\n", "\r\n"),
        "\ufeff" + PATCH,
        "".join("    " + line for line in PATCH.splitlines(True)),
        f"apply_patch <<'EOF'\n{PATCH}EOF",
        f"<<EOF\n{PATCH}EOF\n",
        PATCH.replace("@@\n", ""),
        PATCH.replace("@@\n", "\n@@ ... @@\n"),
        PATCH.replace("tide.py", ' "tide.py" '),
        PATCH + "*** End Patch",
    ],
)
def test_wrappings_and_habits_change_nothing(text):
    hunk = Hunk(((" ", "low"), ("-", "it's $HOME"), ("+", "high")))
    assert parse(text).operations == (Operation("update", "tide.py", hunks=(hunk,)),)


def test_markers_inside_a_hunk_are_text():
    (update,) = operations("*** Update File: a", " *** Delete File: b", " *** End Patch", " ```", "+@@")
    assert [text for _, text in update.hunks[0].lines] == ["*** Delete File: b", "*** End Patch", "```", "@@"]


def test_a_new_file_keeps_inner_blank_lines_and_odd_separators():
    assert operations("*** Add File: a", "+x\u2028y\x0c\r", "", "+z", "")[0].content == "x\u2028y\x0c\r\n\nz\n"
    assert operations("*** Add File: a", "+x", "\\ No newline at end of file")[0].content == "x"


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([], "empty"),
        (["Sure!"], "Line 2 .* Expected"),
        (["*** Add File: a", "+x", "y"], "Line 4 .* new file a"),
        (["*** Add File: a/"], "not the path"),
        (["*** Add File: a\0b"], "not the path"),
        (["*** Add File: ~/a"], "expand"),
        (["*** Add File: a", "+\ud800"], "surrogate"),
        (["*** Delete File: a", "-x"], "delete all of a"),
        (["*** Update File: a", " x"], "changes nothing"),
        (["*** Update File: a", "-x", "@@", "y"], "Line 5 .* hunk 2 of a"),
        (["*** Delete File: a"] * (MAX_FILES + 1), "Split it"),
    ],
)
def test_mistakes_are_named(lines, message):
    with pytest.raises(PatchError, match=message):
        operations(*lines)


def test_a_patch_cut_short_is_refused():
    with pytest.raises(PatchError, match="cut short"):
        parse(PATCH.removesuffix("*** End Patch\n"))


@pytest.mark.parametrize(
    ("command", "directory"),
    [
        (f"apply_patch <<'EOF'\n{PATCH}EOF", None),
        (f'\n applypatch<< "END IT"\n{PATCH}END IT\n\n', None),
        (f"apply_patch <<EOF\n{PATCH}", None),
        (f"apply_patch <<EOF\n{PATCH}EOF\n".replace("\n", "\r\n"), None),
        ("apply_patch <<-EOF\n\t" + PATCH.replace("\n", "\n\t") + "EOF", None),
        (f"apply_patch {shlex.quote(PATCH)}", None),
        ('apply_patch "' + PATCH.replace("$", "\\$") + '"', None),
        (f"cd src && apply_patch <<\\P\n{PATCH}P", "src"),
        (f"cd -- 'a $b'/c\\ d &&\napply_patch <<P\n{PATCH}P", "a $b/c d"),
        (f'cd "app/[id]" && apply_patch <<P\n{PATCH}P', "app/[id]"),
    ],
)
def test_shell_forms(command, directory):
    assert from_shell(command) == (directory, PATCH)


@pytest.mark.parametrize(
    "command",
    [
        "ls",
        "grep -r apply_patch .",
        "apply_patch --help",
        f"cat > notes <<'OUTER'\napply_patch <<EOF\n{PATCH}EOF\nOUTER",
        "echo " + shlex.quote(f"x\napply_patch <<EOF\n{PATCH}EOF"),
        "ls # ; apply_patch <<EOF",
    ],
)
def test_a_mention_is_not_a_call(command):
    assert from_shell(command) is None


@pytest.mark.parametrize(
    "command",
    [
        f"apply_patch <<EOF\n{PATCH}EOF\nmake",
        f"apply_patch <<EOF\n{PATCH}EOF\n'",
        f"apply_patch <<EOF && make\n{PATCH}EOF",
        f"apply_patch <<EOF >log\n{PATCH}EOF",
        f"apply_patch <<A\n{PATCH}A\napply_patch <<B\n{PATCH}B",
        f"cat <<EOF | apply_patch\n{PATCH}EOF",
        *(
            f"{before} apply_patch <<EOF\n{PATCH}EOF"
            for before in ["make &&", "cd a;", "cd $A &&", 'cd "$A" &&', "cd ~ &&", "cd a* &&", "cd - &&", "A=1"]
        ),
    ],
)
def test_a_call_in_company_is_sent_back(command):
    with pytest.raises(PatchError, match="command of its own"):
        from_shell(command)


MARKERS = ["*** Begin Patch", "*** End Patch", "*** End of File", "*** Move to: b", "*** Add File: a", "@@ -0,0 +1 @@"]
SCRAPS = [*"\n\n\n\r\t +-'\"\\$;&|<(#", "@@", "```", "\\ No newline", "apply_patch", "cd ", "&&", "<<", "<<-", "EOF"]
soup = st.lists(st.sampled_from([*(f"\n{marker}\n" for marker in MARKERS), *SCRAPS]) | st.text(max_size=3), max_size=16)
FRAMES = [
    "{}",
    "*** Begin Patch\n*** Update File: a\n{}\n*** End Patch",
    "apply_patch {}",
    "cd {} && apply_patch <<E\n",
]


@settings(max_examples=500)
@given(st.sampled_from(FRAMES), soup)
def test_no_input_raises_anything_but_a_patch_error(frame, pieces):
    for read in (parse, from_shell):
        with suppress(PatchError):
            read(frame.format("".join(pieces)))
