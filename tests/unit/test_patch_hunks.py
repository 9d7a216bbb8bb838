"""Editing one file's bytes."""

import codecs

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from moorage.tools.patch import document
from moorage.tools.patch.format import PatchError, parse
from moorage.tools.patch.hunks import edit, overwrite
from moorage.tools.patch.operations import Hunk, Replacement
from moorage.tools.patch.replacing import replace_text


def edited(data, body):
    patch = parse(f"*** Begin Patch\n*** Update File: f.py\n{body}\n*** End Patch")
    return edit(data, patch.operations[0].hunks, "f.py")


@pytest.mark.parametrize(
    ("before", "body", "after"),
    [
        pytest.param(" k\nk\n", "-k\n+K", " k\nK\n", id="exact ahead beats loose earlier"),
        pytest.param("\tif a: \n\tb\n", " if a:\n-b\n+c", "\tif a: \n\tc\n", id="context keeps its own spacing"),
        pytest.param("it\u2019s\u00a0e\u0301\n", "-it's \u00e9\n+x", "x\n", id="typography"),
        pytest.param("A\n f\n v\nB\n v\n f\n v\n", "@@ B\n@@ f\n- v\n+w", "A\n f\n v\nB\n v\n f\nw\n", id="anchors"),
        pytest.param("v\ndef f(a):\nv\n", "@@ def f\n-v\n+w", "v\ndef f(a):\nw\n", id="start of an anchor"),
        pytest.param("f\nv\n", "@@ f\n f\n-v\n+w", "f\nw\n", id="anchor repeated as context"),
        pytest.param("f\na\nb\n", "@@ f\n-a\n@@ f\n-b", "f\n", id="anchor repeated by the next hunk"),
        pytest.param("v\nv\n", "--- a/f\n+++ b/f\n@@ -2 +2 @@ any\n-v\n+w", "v\nw\n", id="line numbers choose"),
        pytest.param("v\n", "@@ -70,1 +70,1 @@\n-v\n+w", "w\n", id="wrong line numbers"),
        pytest.param("a\nb\n", "@@ -1,0 +2 @@\n+n", "a\nn\nb\n", id="numbered insertion"),
        pytest.param("}\n}\n\n", " }\n+n\n*** End of File", "}\n}\nn\n\n", id="end before blank lines"),
        pytest.param("a\nb\n", "-a\n*** End of File", "b\n", id="needless end marker"),
        pytest.param("a\n\nb\n", "+n\n\n@@\n-b\n+B\n", "a\n\nB\nn\n", id="blank lines between hunks"),
        pytest.param("a\r\nb\nc\r\n", " a\n+1\n-b\n+2\n c\n+3", "a\r\n1\r\n2\nc\r\n3\r\n", id="mixed ends"),
        pytest.param("a\rb\r", " a\n+n", "a\rn\rb\r", id="CR ends"),
        pytest.param("a\r\nb", "+n", "a\r\nb\r\nn", id="append with no final newline"),
        pytest.param("a\nb", "-b", "a", id="remove the unfinished line"),
        pytest.param("a", "-a\n\\ No newline at end of file\n+a", "a\n", id="ask for a final newline"),
        pytest.param("", "+n", "n\n", id="empty file"),
        pytest.param("\ufeffa\n", "-\ufeffa\n+\ufeffb", "\ufeffb\n", id="BOM copied into the patch"),
        pytest.param("a\x0cb\u2028b\rb\nb\n", "-b\n+c", "a\x0cb\u2028b\rb\nc\n", id="not line ends"),
    ],
)
def test_edits(before, body, after):
    assert edited(before.encode(), body).data == after.encode()


@pytest.mark.parametrize(
    ("before", "body", "after"),
    [
        (b"caf\xe9\nx\n", " café\n+\u201c€", b"caf\xe9\n\x93\x80\nx\n"),
        (b"caf\xe9\n\x81\n", " café\n+x", b"caf\xe9\nx\n\x81\n"),
        (b"caf\xe9\nx\n", " caf\ufffd\n-x", b"caf\xe9\n"),
        (b"\xc3\xa9\n\xff\nx\n", " \ufffd\n-x\n+y", b"\xc3\xa9\n\xff\ny\n"),
        ("ab\ncd\n".encode("utf-16-be"), "-cd\n+日", "ab\n日\n".encode("utf-16-be")),
    ],
)
def test_encodings(before, body, after):
    result = edited(before, body)
    assert result.data == after
    assert result.diff.encode().startswith(b"@@ -1,")


@pytest.mark.parametrize(
    ("before", "body", "message"),
    [
        (b"\xe9\n", "+日", "Hunk 1 of f.py adds '日'.*Windows-1252"),
        (b"\xc3\xa9\n\xe9=1\n", "-\ufffd=1\n+\ufffd=2", r"adds U\+FFFD"),
        (b"\xff\xfe\x00\xd8\n\0a\0\n\0!", "-a\n+b", "f.py is not text"),
        (b"a\nb\n", "-b\n@@\n-a", "Hunk 2 of f.py .* at line 1, .* file order"),
        (b"f\nv\ng\nv\nv\n", "@@ g\n-v\n@@ f\n-v", "Hunk 2 of f.py has an @@ line .* file order"),
        (b"a\na\nb\n", "-a\n*** End of File", "not the file's last"),
        (b"a\n", " a\n-b", "'b' after the last line"),
        (b"", "-a", "empty"),
    ],
)
def test_failures(before, body, message):
    with pytest.raises(PatchError, match=message):
        edited(before, body)


TWINS = "def a():\n    x = 1\n    return x\n\ndef b():\n    y = 2\n    return x\n"
CLASSES = "class A:\n    def run(self):\n        go(1)\nclass B:\n    def run(self):\n        go(1)\n        end()\n"


@pytest.mark.parametrize(
    ("before", "body", "changed"),
    [
        *(
            ("v\ndef totals(a):\n    v\ndef total(items):\n    v\n", f"@@ {anchor}\n-    v\n+    w", {5: "    w"})
            for anchor in ("def total(", "def total", "def total(items", "def total(items)", " def total(items):")
        ),
        (TWINS, "@@ def a():\n-    return x\n+    return 0", {3: "    return 0"}),
        (TWINS, "@@ def b(\n-    return x\n+    return 0", {7: "    return 0"}),
        (TWINS, "-    return x\n+    one\n@@\n-    return x\n+    two", {3: "    one", 7: "    two"}),
        (TWINS, "-    return x\n+    one\n@@\n-    y = 2\n+    two", {3: "    one", 6: "    two"}),
        (TWINS, "@@ def a():\n def b():\n-    y = 2\n+    z", {6: "    z"}),
        (TWINS, "@@ def a():\n-    x = 1\n+    z\n@@ def a(\n-    return x\n+    r", {2: "    z", 3: "    r"}),
        (CLASSES, "@@ class B:\n@@ def run(self):\n-        go(1)\n+        go(2)", {6: "        go(2)"}),
        (CLASSES, "@@ def run(self):\n-        end()\n+        fin()", {7: "        fin()"}),
        ("def a():\n    v \ndef b():\n    v\n", "@@ def a():\n-    v\n+    w", {2: "    w"}),
        ("f\nv\ng\nf\nv\n", "@@ g\n@@ f\n f\n-v\n+w", {5: "w"}),
        ("@x\ndef f():\n  v\n", "@@ def f():\n-@x\n+@y\n def f():", {1: "@y"}),
        (f"v\n{'long ' * 20}\nv\n", f"@@ {'long ' * 15}lo\n-v\n+w", {3: "w"}),
        ("v \nv\n", "@@ -1 +1 @@\n-v\n+w", {1: "w"}),
        ("[a]\nport = 1\n[b]\nport = 1\n", "@@ [a]\n-port = 1\n+port = 2", {2: "port = 2"}),
        ("int a()\n{\n#if X\n  v;\n}\nint b()\n{\n  v;\n}\n", "@@ int a()\n-  v;\n+  w;", {4: "  w;"}),
        ('def a():\n    s = """\ntext\n"""\n    v\n', "@@ def a():\n-    v\n+    w", {5: "    w"}),
        ("import os\nx = 1\n", "@@ import os\n+import re", {1: "import os\nimport re"}),
        ("if a:\n    v\n", "-v\n+if b:\n+    w", {2: "    if b:\n        w"}),
        ("if a:\n\tv\n", "-    v\n+    if b:\n+        w", {2: "\tif b:\n\t\tw"}),
        ("if a:\n  v\n", "-      v\n+      w", {2: "  w"}),
        ("if a:\n    v\n", "    v\n+    w", {2: "    v\n    w"}),
    ],
)
def test_a_hunk_lands_where_it_was_meant(before, body, changed):
    after = [changed.get(number, line) for number, line in enumerate(before.split("\n"), 1)]
    assert edited(before.encode(), body).data.decode() == "\n".join(after)


@pytest.mark.parametrize(
    ("before", "body", "message"),
    [
        (TWINS, "-    return x\n+    r", r"(?s)more than one place: at lines 3, 7\..*def a.*def b"),
        (TWINS, "@@ -40 +40 @@\n-return x\n+r", "at lines 3, 7"),
        (TWINS, "@@ def a():\n-    y = 2\n+    z", r"under 'def a\(\):', in lines 1 to 4.* further down, at line 6"),
        (TWINS, "@@ def a():\n-    y = 1\n+    z", "expects '    y = 1' at line 2"),
        (CLASSES, "@@ def run(self):\n-        go(1)", "at lines 3, 6"),
        (CLASSES, "@@ class A:\n@@ def run(self):\n-        end()", "further down, at line 7"),
        (CLASSES + "    def stop():\n        go(1)\n", "@@ class B:\n-        go(1)", "at lines 6, 9"),
        (CLASSES + "    def stop():\n        v\n", "@@ class A:\n@@ def stop(\n-        v", "not under the @@ line"),
        ("[a]\nport = 2\n[b]\nport = 1\n", "@@ [a]\n-port = 1", "further down, at line 4"),
        ("a() {\n  u;\n}\nb() {\n  v;\n}\n", "@@ a() {\n-  v;", "further down, at line 5"),
        (TWINS, "@@ def a():\n+    new", "unclear where they go"),
        (TWINS, " def a():\n@@\n+    new", "unclear where they go"),
        (TWINS, "@@ -70,0 +71 @@\n+new", "unclear where they go"),
        ("    if a:\n        v\n", " if a:\n+    w", "unclear how deep"),
        ("a\n  b\n", "-a\n-b\n+c", "unclear how deep"),
        ("def totals(a):\n  v\n", "@@ def total\n-  v", "has an @@ line that does not match"),
    ],
)
def test_a_hunk_that_could_land_elsewhere_fails_and_shows_the_places(before, body, message):
    with pytest.raises(PatchError, match=message):
        edited(before.encode(), body)


def test_a_heading_bounds_a_hunk_in_markdown():
    data = b"## A\n```\n# a comment\n```\n### More\nv\n## B\nv\nw\n"

    def hunks(line):
        return [Hunk((("-", line),), ("## A",))]

    assert edit(data, hunks("v"), "a.md").data == data.replace(b"More\nv", b"More")
    with pytest.raises(PatchError, match="further down, at line 9"):
        edit(data, hunks("w"), "a.md")


def test_a_mistaken_anchor_leads_to_the_definition_and_not_to_a_mention():
    data = (
        "__all__ = [\n    'split_after',\n]\n" + "pass\n" * 50 + "def split_after(iterable, pred, maxsplit=-1):\n  v\n"
    )
    with pytest.raises(PatchError, match="at line 54"):
        edited(data.encode(), "@@ def split_after(it\n-  v")


def test_the_model_is_told_what_it_may_not_expect():
    assert edited(b"a\n  b\n", "-a\n+a\n@@\n-b\n+c\n@@\n+d").notes == (
        "Hunk 1 of f.py changed nothing, since it adds the lines that it removes.",
        "Hunk 2 of f.py was indented to match the file, at line 2.",
        "Hunk 3 of f.py has only '+' lines, so they went to the end of the file.",
    )


@settings(max_examples=200)
@given(*(st.text("ab \n", min_size=least, max_size=most) for least, most in ((0, 30), (1, 4), (0, 4))), st.booleans())
def test_a_replacement_is_that_of_the_plain_text_in_any_style(text, old, new, is_everywhere):
    finds = sum(text.startswith(old, at) for at in range(len(text)))
    for end, codec in (("\n", "utf-8"), ("\r\n", "utf-16"), ("\r", "utf-8-sig"))[: 3 if "\n" in text else 1]:
        data, asked = text.replace("\n", end).encode(codec), Replacement(old, new, is_everywhere)
        if finds == 1 or (finds and is_everywhere):
            assert replace_text(data, asked, "f").data == text.replace(old, new).replace("\n", end).encode(codec)
        else:
            with pytest.raises(PatchError, match="more than once" if finds else "is not in f"):
                replace_text(data, asked, "f")


@pytest.mark.parametrize(
    ("before", "old", "new", "message"),
    [
        (TWINS.encode(), "return x", "", r"(?s)at lines 3, 7\..*replace_all.*def a.*def b"),
        (TWINS.encode(), "def b():\n\ty = 2", "", "at line 5 differs from it in spaces"),
        (TWINS.encode(), "     6\t    y = 2", "", r"(?s)Leave out the line numbers.* 6 \|     y = 2"),
        (TWINS.encode(), "def b():\n    y = 3", "", "expects '    y = 3' at line 6"),
        (b"caf\xe9\n", "é", "日", "Windows-1252"),
        (b"\xff\0\0a\x01", "a", "b", "is not text"),
    ],
)
def test_a_failed_replacement_leads_to_the_place(before, old, new, message):
    with pytest.raises(PatchError, match=message):
        replace_text(before, Replacement(old, new), "f")


def test_the_diff_shows_the_files_own_text():
    before = "".join(f"{n} \n" for n in range(1, 21)) + "end"
    assert edited(before.encode(), "-2\n+two\n@@\n+new").diff == (
        "@@ -1,5 +1,5 @@\n 1 \n-2 \n+two\n 3 \n 4 \n 5 \n@@ -18,4 +18,5 @@\n 18 \n 19 \n 20 \n"
        "-end\n\\ No newline at end of file\n+end\n+new\n\\ No newline at end of file\n"
    )


def test_overwriting_keeps_the_style_that_fits():
    assert overwrite(b"\xef\xbb\xbfa\r\nb\r\n", "a\nc\n")[:2] == (
        b"\xef\xbb\xbfa\r\nc\r\n",
        "@@ -1,2 +1,2 @@\n a\r\n-b\r\n+c\r\n",
    )
    assert overwrite(b"\xe9\n", "日\n").data == "日\n".encode()


def test_a_large_file_is_searched_and_its_nearest_text_found():
    data = "".join(f"    total_{n} = price({n})\n" for n in range(100_000)).encode()
    loose = "\n".join(f"@@\n-total_{n} = price({n})" for n in range(0, 100_000, 50))
    assert edited(data, loose).data.count(b"\n") == 98_000
    with pytest.raises(PatchError, match=r" 70001 \|     total_70000 = price\(70000\)"):
        edited(data, "-total_70000 = prize(70000)")
    with pytest.raises(PatchError, match="expects 'y'"):
        edited(b"x\n" * 100_000, " x\n" * 5_000 + "-y")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_hunks_and_characters_may_cross_blocks(monkeypatch, encoding, end):
    letters = "é" if encoding in ("cp1252", "utf-16-be") else "é😊"
    lines = [f"{n} {letters * (n % 9)}" for n in range(60)]
    body = f" {lines[9]}\n-{lines[10]}\n@@ 30\n-{lines[41]} \n+x\n+y\n@@\n-{lines[59]}\n*** End of File"
    data = end.join(lines).encode(encoding)
    whole = edited(data, body)
    assert whole.data == end.join([*lines[:10], *lines[11:41], "x", "y", *lines[42:59]]).encode(encoding)
    headers = [line for line in whole.diff.split("\n") if line.startswith("@@")]
    assert headers == ["@@ -8,7 +8,6 @@", "@@ -39,7 +38,8 @@", "@@ -56,5 +56,4 @@"]
    for size in (5, 16, 37):
        monkeypatch.setattr(document, "BLOCK_BYTES", size)
        assert edited(data, body) == whole


def test_a_byte_far_into_a_file_still_decides_its_encoding():
    filler = b"line\n" * 20_000
    assert edited(filler + b"caf\xe9\n", " café\n+é").data == filler + b"caf\xe9\n\xe9\n"
    with pytest.raises(PatchError, match="is not text"):
        edited(filler + b"\0\n", "+x")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_very_long_line_is_kept_whole_and_shown_cut(encoding):
    long = "é" * 300_000
    result = edited(f"a\r\n{long}\r\nb\r\n{long}".encode(encoding), "-b\n+c\n@@\n+d")
    assert result.data == f"a\r\n{long}\r\nc\r\n{long}\r\nd".encode(encoding)
    assert "é [cut]\r\n-b\r\n" in result.diff and len(result.diff) < 5_000
    assert edited(f"a\n{long}\n".encode(encoding), f"-{long}").data == "a\n".encode(encoding)
    with pytest.raises(PatchError, match="does not match"):
        edited(f"{long}\n".encode(), f"-{long[:500]} [cut]")


texts = st.sampled_from(["", " ", "x", " x", "@@", "*** End Patch", "-", "\x0c\u2028"]) | st.text(
    st.characters(codec="utf-8", exclude_characters="\0\r\n\ufeff"), max_size=5
)
scripts = st.lists(st.tuples(st.sampled_from("  -+"), texts), min_size=1, max_size=10)
STYLES = [(b"", "utf-8"), (codecs.BOM_UTF8, "utf-8"), (codecs.BOM_LE, "utf-16-le"), (codecs.BOM_BE, "utf-16-be")]


@settings(max_examples=300)
@given(
    st.lists(scripts, min_size=1, max_size=3), st.sampled_from(STYLES), st.sampled_from(["\n", "\r\n"]), st.booleans()
)
def test_a_generated_edit_gives_the_edited_file(parts, style, end, finished):
    assume(any(mark != " " for part in parts for mark, _ in part))
    rows, body = [], []
    for number, part in enumerate(parts):
        hunk = [(" ", f"landmark {number}"), *part]
        rows += [*hunk, (" ", "not in the patch")]
        body += ["@@", *(mark + text for mark, text in hunk)]

    def file(without):
        return style[0] + (end.join(text for mark, text in rows if mark != without) + end * finished).encode(style[1])

    assert edited(file(without="+"), "\n".join(body)).data == file(without="-")
