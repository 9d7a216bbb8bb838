"""Commented JSON, TOML as text, front matter, encodings and variables."""

import json
from contextlib import suppress
from copy import deepcopy
from functools import reduce
from pathlib import Path

import tomli
from fuzz.target import NOT_JSON, dice, plain_json, target, text_of

from moorage.config.edit.source_text import SourceText
from moorage.config.edit.toml_text import rewritten
from moorage.config.jsonc import JsoncError, parse_jsonc, to_plain_json
from moorage.config.layers import without_typography
from moorage.config.servers import variables as references
from moorage.config.shown import leaves
from moorage.config.skills.front_matter import front_matter as read_front_matter
from moorage.files.text import NotTextError, decode_text, opened_for_editing

JSON = (
    '// mine\n{"a": {/* "b": 0, */ "url": "http://x/*y*/", "args": ["\\"", 1.10, null, ], // c\n"e": {},},\n}',
    '{\u201ca\u201d:\u00a0\u201cb\u201d, "c": [[], {"d": "\\u00e9\\\\", "d": true}], "": -1e3}',
    '{\r\n\t"a": [\r\n\t\t"x"\r\n\t],\r\n\t"b": {"c": "\u201c,]"}\r\n}\r\n',
)
TOML = (
    '# mine\n\nmodel = "a#b" # why\n'
    "[s.\"a.b\"]\n  args = [\n  'x', # one\n  { n = 1, m.k = 2 },\n]\n\n[s.e]\n[t]\nk.l = 1",
    'a = """x\\"\n"""""\nb = \'\'\'[y]\'\'\'\'\r\nwhen = 1979-05-27 07:32:00\r\n'
    "c = { d = [], e = -inf }\n[[f]]\ng = true\n",
)


def toml(text):
    """None if it is not TOML, or has so many keys or levels that tomli itself is slow."""
    with suppress(ValueError):
        if text.count(".") + text.count("[") + text.count("{") < 60:
            return tomli.loads(text)
    return None


def places(value, path=()):
    """The path of every member of a table, but not of those in lists."""
    for key, each in value.items() if isinstance(value, dict) else ():
        yield (*path, key)
        yield from places(each, (*path, key))


def meaning(document):
    """Empty tables do not count, since one that has no header goes with its last key."""
    return {path: repr(value) for path, value in leaves(document)}


@target(*JSON)
def jsonc(data):
    text = text_of(data)
    assert len(plain := to_plain_json(text)) == len(text)
    try:
        value = parse_jsonc(text)
    except JsoncError:
        value = NOT_JSON
    else:
        json.dumps(value, ensure_ascii=False).encode()
    if (expected := plain_json(text, parse_float=str)) is not NOT_JSON:
        assert (plain, value) == (text, expected)
        assert parse_jsonc(f'/* " */[{text}// ]\n,\u00a0/**/]') == [expected]


def check_edit(data, text, document, is_toml, read):
    """One random edit changes what it should, and nothing else."""
    assert SourceText(text, is_toml).edited() == text
    if not (paths := list(places(document))):
        return
    roll, source, wanted = dice(data), SourceText(text, is_toml), deepcopy(document)
    *above, key = path = roll.choice(paths)
    table, kind = reduce(dict.get, above, wanted), roll.choice(("replace", "add", "remove"))
    if is_toml and (isinstance(table[key], dict) or "[[" in text):
        return  # a table with a header has no one place
    if kind == "add" and "new" not in table:
        source.add((*above, "new"), source.spelled("é"), after=key)
        table["new"] = "é"
    elif kind == "remove" and text.count(key) == 1 and "\\" not in text:  # an earlier namesake would take its place
        source.remove(path)
        del table[key]
    elif isinstance(table[key], list):
        count, new = roll.randint(0, len(table[key])), roll.choice(([], ["a", "b"]))
        source.replace_first(path, count, [source.spelled(each) for each in new])
        table[key][:count] = new
    else:
        source.replace(path, source.spelled(['"']))
        table[key] = ['"']
    assert meaning(read(source.edited())) == meaning(wanted)


@target(*JSON)
def json_edits(data):
    try:
        document = parse_jsonc(text := text_of(data))
    except JsoncError:
        return
    if isinstance(document, dict):
        check_edit(data, text, document, False, parse_jsonc)


@target(*TOML)
def toml_edits(data):
    if (document := toml(text := text_of(data))) is not None:
        check_edit(data, text, document, True, tomli.loads)


@target(*TOML, "a\u00a0= \u201cb\u201d # it's\nc = \u2018d\u2019")
def toml_text(data):
    text = text_of(data)
    if (before := toml(text)) is None and (before := toml(text := without_typography(text))) is None:
        return
    roll, after = dice(data), deepcopy(before)
    *above, key = roll.choice([("new",), *places(before)])
    table, key = reduce(dict.get, above, after), roll.choice((key, key, "new key"))
    table[key] = roll.choice((None, "é\n\x7f", [1, {"a": 2}], {"inner": {"a": True}}))
    if table[key] is None:
        del table[key]
    assert meaning(tomli.loads(rewritten(text, before, after))) == meaning(after)


@target(
    "---\nname: a # why\ndescription: >-\n  one\n  two\nmetadata:\n  short-description: 'it''s'\n---\nbody",
    '\ufeff \u2014\n "Name"\uff1a\u00a0"\\u00e9\\U0001F600\\ud83d\\x41\\n"\n b: \u201cc\u201d\n# d\n ...\n',
)
def front_matter(data):
    text = text_of(data)
    try:
        fields = read_front_matter(text)
    except ValueError as error:
        assert type(error) is ValueError and "front matter" in str(error)
    else:
        assert all(value.encode() == " ".join(value.split()).encode() for value in fields.values())
    words = " ".join("".join(filter(str.isprintable, text)).split())
    assert read_front_matter(f"---\nname: {json.dumps(words)}\n---") == {"name": words}


@target(
    "a = 'é'\r\nb\r\n\x1a", "\ufeffa\rb", "é\r\nb".encode("utf-16"), "ab\n".encode("utf-16-be"), b"caf\xe9\n\xc3\xa9"
)
def encodings(data):
    with suppress(NotTextError):
        assert b"\r" not in decode_text(data, "f").encode()
        text, save = opened_for_editing(data, "f")
        assert save(text) == data
    clean = "".join(each for each in text_of(data) if each not in "\0\r\x1a\ufeff")
    for encoding in ("utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"):
        assert decode_text(f"\ufeff{clean}".replace("\n", "\r\n").encode(encoding), "f") == clean
    assert decode_text(clean.encode(), "f") == clean
    if clean.isprintable():
        with suppress(UnicodeEncodeError):
            if (saved := clean.encode("cp1252")).decode(errors="ignore").isascii():  # no part of it is also UTF-8
                assert decode_text(saved, "f") == clean


@target('${A}/${env:B:-x${C:-{y}}} $D ${userHome}${/}`"\\', "~/${input:key} ${UNSET} ${")
def variables(data):
    text = references.with_home(text_of(data))
    named = set(references.variables_in(text))
    with suppress(references.UnsetError):
        references.expand(text, {"A": "${B}"}, left=("B",))
    try:
        # Secrets are hidden by the variables that an entry names, so it must need no others.
        references.expand(text, dict.fromkeys(named, ""))
    except references.UnsetError as error:
        assert "only an editor" in str(error)
    references.for_shell(text, Path("/a b"), {"A": "'"})
    word = references.shell_word(text, {"A": '"$(x)'})
    assert word[0] == word[-1] == '"'
