"""The patch language, its shell form, and its effect on a file's bytes."""

import shlex
from contextlib import suppress

from fuzz.target import dice, target, text_of

from moorage.files.text import decode
from moorage.tools.patch import hunks, text
from moorage.tools.patch.format import parse
from moorage.tools.patch.invocation import from_shell
from moorage.tools.patch.operations import Hunk, PatchError

PATCH = """*** Begin Patch
*** Add File: "a b.txt"
+one
\\ No newline at end of file
*** Update File: b.py
*** Move to: c.py
@@ def f():
 kept
-old
+new
*** End of File
*** Delete File: d
*** End Patch
"""
FILES = (
    "def f():\n    kept\n\nold \u201cé\u201d\nlast",
    "\ufeffone\r\ntwo\nthree\r\n",
    "one\rtwo\r",
    "one\r\ntwo é\r\n".encode("utf-16"),
    "one\ntwo\n".encode("utf-16-be"),
    "é\n".encode("utf-32"),
    b"caf\xe9 \x81\nold\n",
)


def parsed(patch):
    try:
        return parse(patch)
    except PatchError as error:
        assert len(str(error).encode()) < 20_000
        return None


@target(
    PATCH,
    f"```patch\n<<'EOF'\n{PATCH}EOF\n```".replace("\n", "\r\n"),
    "*** Begin Patch\n  *** Update File: a\n  --- a\n  +++ b\n  @@ -1,0 +1,2 @@\n  +x\n\n  *** End Patch",
)
def patch_format(data):
    patch = text_of(data)
    if (found := parsed(patch)) and "\r" not in patch and "\ufeff" not in patch:
        assert parse(patch.replace("\n", "\r\n")) == parse(f"\ufeff```\n{patch}\n```\n") == found


@target(
    f"cd 'a b'/\"c\\$\" && apply_patch <<'EOF' # why\n{PATCH}EOF\n",
    "A=1 applypatch - <<-E\r\n\t*** Begin Patch\r\n\tE",
    "apply_patch '*** Begin Patch\n'\\''x' ; cat <<X | (tee) >f\napply_patch\nX",
)
def patch_invocation(data):
    command = text_of(data)
    with suppress(PatchError):
        from_shell(command)
    if "\r" not in command and "\0" not in command:
        patch, directory = f"*** Begin Patch\n{command}\n", f"./{command[:20]}"
        assert from_shell(f"cd {shlex.quote(directory)} && apply_patch {shlex.quote(patch)}") == (directory, patch)
        if "THE_END" not in command:
            assert from_shell(f"apply_patch <<'THE_END'\n{patch}THE_END") == (None, patch)


@target(*FILES)
def patch_text(data):
    content, encoding = decode(data)
    assert encoding.encode(text.split(content).joined()) == data
    hunks.shown(data).encode()
    hunks.overwrite(data, "é\n\u4e00\n").diff.encode()


@target(
    *FILES,
    "def f():\n kept\nold\n\nend\n====@@ def f\n kept\n-old\n+new\n\n@@\n+more\n@@\n-end\n*** End of File",
    "a\r\nb\r\nc====@@ -2,0 +3 @@\n+x\n@@ -3 +3 @@\n-c\n\\ No newline\n+d\n@@ a\n-nearly b",
)
def patch_hunks(data):
    """A file, then ====, then the hunks of an update."""
    file, _, body = data.partition(b"====")
    content, encoding = decode(file)
    old = text.split(content).texts
    if patch := parsed(f"*** Begin Patch\n*** Update File: f\n{text_of(body)}\n*** End Patch"):
        try:
            diff = hunks.edit(file, patch.operations[0].hunks, "f").diff
        except PatchError as error:
            str(error).encode()
        else:
            marks = [mark for hunk in patch.operations[0].hunks for mark, _ in hunk.lines]
            shown = [line[:1] for line in diff.encode().decode().split("\n")]
            assert shown.count("+") - shown.count("-") == marks.count("+") - marks.count("-")
    if old and "\0" not in content:  # one line is replaced, and no other byte changes
        at, ends = dice(data).randrange(len(old)), text.split(content).ends
        edited = hunks.edit(file, [Hunk((("-", old[at]), ("+", "new")), hint=at)], "f").data
        assert edited == encoding.encode(text.Lines([*old[:at], "new", *old[at + 1 :]], ends).joined())
