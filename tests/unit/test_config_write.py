"""A client's edits change what they name in config.toml, and no other byte."""

import random
import tomllib

import pytest

from moorage.config.edit.key_paths import Edit, key_path
from moorage.config.edit.toml_text import rewritten
from moorage.config.edit.values import write_config
from moorage.domain.errors import ConfigError
from moorage.domain.settings import ClientContext

FILE = """\
# About the file

model   = 'old'  # why
a.x = 1
note = '''
[not.a.table] # "
'''

# About b
[b]
list = [
  1, # one
]
inner = { p = 1, day = 2026-01-01 }

# About the rows
[[b.rows]]
n = 1

# About c
["c.d"]
w = 7
"""


def written(home, data, *edits, merges=False):
    (home / "config.toml").write_bytes(data)
    client = ClientContext(cwd="/", env={"HOME": str(home)})
    write_config(home, client, lambda _: [Edit(key_path(key), value, merges) for key, value in edits], None)
    return (home / "config.toml").read_bytes()


@pytest.mark.parametrize(
    ("key", "value", "merges", "old", "new"),
    [
        ("model", 'é"\n\x1b', False, "'old'", '"é\\"\\n\\u001b"'),
        ("model", None, False, "model   = 'old'  # why\n", ""),
        ("added", [{"k": True}], False, "\n\n# About b", "\nadded = [{ k = true }]\n\n# About b"),
        ("a.y", 1.5, False, "a.x = 1\n", "a.x = 1\na.y = 1.5\n"),
        ("b", {"inner": {"p": None, "q": 2}}, True, "p = 1, day = 2026-01-01", "day = 2026-01-01, q = 2"),
        ("b.rows", None, False, "[[b.rows]]\nn = 1\n", ""),
        ('"c.d"', {"z": 3}, False, "w = 7", "z = 3"),
        ('"c.d".z', {}, False, "w = 7", "w = 7\nz = {}"),
        ("e.'f g'.h", "***bold***", False, "w = 7\n", 'w = 7\n\n[e."f g"]\nh = "***bold***"\n'),
        ("absent.key", None, False, "", ""),
    ],
)
@pytest.mark.parametrize(("encoding", "line_end"), [("utf-8", "\n"), ("utf-16", "\r\n")])
def test_an_edit_keeps_comments_layout_and_encoding(tmp_path, key, value, merges, old, new, encoding, line_end):
    before, after = (text.replace("\n", line_end).encode(encoding) for text in (FILE, FILE.replace(old, new)))
    assert written(tmp_path, before, (key, value), merges=merges) == after


def test_a_top_level_key_goes_above_the_first_table_and_its_comment(tmp_path):
    assert written(tmp_path, b"# All\n\n# T\n[t]", ("k", 1)) == b"# All\n\nk = 1\n\n# T\n[t]\n"
    assert written(tmp_path, b"", ("t.k", 1), ("k", 1)) == b"k = 1\n\n[t]\nk = 1\n"


def test_a_write_can_mend_a_value_but_leaves_a_file_that_does_not_parse(tmp_path):
    assert written(tmp_path, b"sandbox_mode = 3\n", ("sandbox_mode", "read-only")) == b'sandbox_mode = "read-only"\n'
    with pytest.raises(ConfigError, match="not valid TOML"):
        written(tmp_path, b"model = ", ("model", "m"))


@pytest.mark.parametrize("value", [[None], 2**63, [0] * 1001, "***"], ids=range(4))
def test_what_cannot_be_stored_is_refused(tmp_path, value):
    with pytest.raises(ConfigError, match=r"k has|k is|One write"):
        written(tmp_path, b"", ("k", value))


def test_any_series_of_changes_comes_to_mean_what_was_asked():
    chance = random.Random(1)

    def table(depth):
        return {
            key: table(depth - 1) if depth and chance.random() < 0.6 else chance.choice([1, "]#", [{"a": 1}]])
            for key in chance.sample(["a", "b", "c.d", "inner", "rows"], chance.randint(1, 3))
        }

    def pruned(value):
        if not isinstance(value, dict):
            return value
        return {key: kept for key, each in value.items() if (kept := pruned(each)) != {}}

    for _ in range(60):
        text = FILE
        for wanted in (table(3) for _ in range(4)):
            text = rewritten(text, tomllib.loads(text), wanted)
            assert pruned(tomllib.loads(text)) == wanted and "# About b" in text
