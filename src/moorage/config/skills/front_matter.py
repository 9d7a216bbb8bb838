"""The fields at the top of a Markdown file. People write something close to YAML there, and it is read as they mean."""

import re
from textwrap import dedent

_FENCE = re.compile(r"-{3,}|\u2014-?")
_FIELD = re.compile(r"""["']?([A-Za-z_][\w-]{0,99})["']? {0,9}(?::(?!//)|\uff1a)(.*)""")
_BLOCK = re.compile(r"[|>][+\-\d]{0,2}(?: +#.*)?")
_QUOTED = re.compile(r"""(?:"((?:[^"\\]|\\.)*)"|'((?:[^']|'')*)'|\u201c(.*)\u201d|\u2018(.*)\u2019)(?: #.*)?""")
_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|U00(?:0[0-9a-fA-F]|10)[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|[nrt\"\\/ ])")
_INVISIBLE = re.compile("[\u200b\u2060\ufeff]")
_ODD_SPACES = re.compile("[\t\u00a0\u2000-\u200a\u202f\u3000]")


def front_matter(text: str) -> dict[str, str]:
    """Reads each field as one line of text, by its key in lower case; a nested one as `outer.inner`.

    Raises ValueError.
    """
    if not _has_front_matter(text):
        raise ValueError("It does not begin with front matter. Put name and description between two lines of ---.")
    return split_front_matter(text)[0]


def split_front_matter(text: str) -> tuple[dict[str, str], str]:
    """Gives the fields, if there are any, and the text below them as it is written. Raises ValueError."""
    if not _has_front_matter(text):
        return {}, text.strip()
    lines = _cleaned(text).lstrip().split("\n")
    margin = next((line.index(line.strip()) for line in lines[1:] if line.strip()), 0)
    outer = [(index, line.strip()) for index, line in enumerate(lines) if index and line[: margin + 1].strip()]
    if not (end := next((index for index, line in outer if _FENCE.fullmatch(line) or line == "..."), 0)):
        raise ValueError("Its front matter has no end. Add a line of --- below it.")
    fields = {}
    for key, (first, *rest) in _entries(lines[1:end]).items():
        fields[key] = _scalar(first, rest)
        if not first:
            fields |= {f"{key}.{inner}": _scalar(each[0], each[1:]) for inner, each in _entries(rest).items()}
    written = text.split("\n")
    return fields, "\n".join(written[len(written) - len(lines) + end + 1 :]).strip()


def _has_front_matter(text: str) -> bool:
    return bool(_FENCE.fullmatch(_cleaned(text).lstrip().partition("\n")[0].strip()))


def _cleaned(text: str) -> str:
    return _ODD_SPACES.sub(" ", _INVISIBLE.sub("", text))


def _entries(lines: list[str]) -> dict[str, list[str]]:
    entries: dict[str, list[str]] = {}
    value: list[str] = []
    for line in dedent("\n".join(line for line in lines if not line.startswith("#"))).split("\n"):
        if field := _FIELD.fullmatch(line):
            value = [field[2].strip()]
            entries.setdefault(field[1].lower().replace("_", "-"), value)
        else:
            value.append(line)
    return entries


def _scalar(first: str, rest: list[str]) -> str:
    if _BLOCK.fullmatch(first):
        return _one_line(" ".join(rest))
    if quoted := _QUOTED.fullmatch(_one_line(" ".join([first, *rest]))):
        if quoted[1]:
            return _one_line(_ESCAPE.sub(_unescaped, quoted[1]))
        return _one_line((quoted[2] or "").replace("''", "'") or quoted[3] or quoted[4] or "")
    # YAML would also end the text at "issue #12", which nobody means.
    plain = _one_line(" ".join(f" {line} ".partition(" # ")[0] for line in [first, *rest]))
    return "" if plain in ("~", "null") else plain


def _unescaped(escape: re.Match[str]) -> str:
    code = escape[1]
    return chr(int(code[1:], 16)) if code[1:] else " " if code in "nrt" else code


def _one_line(text: str) -> str:
    paired = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return " ".join(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", paired).split())
