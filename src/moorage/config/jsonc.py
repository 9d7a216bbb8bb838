"""JSON as people save it: with comments, trailing commas, and the quotes and spaces of pasted text."""

import json
import re
from typing import Any

from moorage.files.text import decode_text
from moorage.wire.codec import valid_text

_STRING = r'"[^"\\]*(?:\\(?s:.)[^"\\]*)*"?'  # line breaks too, since the parser is told to allow them
_CURLY_STRING = '[\u201c\u201d][^"\u201c\u201d\n]*[\u201c\u201d]'
_COMMENT = r"//[^\r\n]*|/\*(?s:.*?)(?:\*/|\Z)"
_NOT_QUITE_JSON = re.compile(rf"({_STRING})|({_CURLY_STRING})|{_COMMENT}|[\u00a0\u2000-\u200b\u202f\u3000\ufeff]")
_TRAILING_COMMA = re.compile(rf"({_STRING})|,(?=\s*[\]}}])")
_DEEPEST = 32


class JsoncError(ValueError):
    """A text is not JSON. The message says where and why, and quotes nothing: the text may hold a secret."""


def to_plain_json(text: str) -> str:
    """Blanks out comments and trailing commas, and straightens quotes.

    Every character keeps its offset, so a position in the result is a position in `text`.
    """
    return _TRAILING_COMMA.sub(lambda found: found[1] or " ", _NOT_QUITE_JSON.sub(_plain, text))


def saved_json(data: bytes) -> str:
    """Gives a file that somebody may have edited as plain JSON, which is empty if there is nothing but comments."""
    return to_plain_json(decode_text(data, "The file")).rstrip()


def parse_jsonc(text: str) -> Any:
    """Parses lenient JSON, and gives None if there is nothing but comments. Raises JsoncError."""
    plain = to_plain_json(text)
    try:
        # A fraction stays as it was written, since 1.10 among a command's arguments is not 1.1.
        return _cleaned(json.loads(plain, parse_float=str, strict=False), _DEEPEST) if plain.strip() else None
    except json.JSONDecodeError as error:
        raise JsoncError(f"line {error.lineno}, column {error.colno}: {_advice(error)}") from None
    except RecursionError:
        raise JsoncError("it is nested too deeply. Flatten it.") from None
    except ValueError:
        raise JsoncError("a number in it is too long. Put it in quotes.") from None


def _plain(found: re.Match[str]) -> str:
    if found[2]:
        return f'"{found[2][1:-1]}"'
    return found[1] or re.sub(r"[^\n]", " ", found[0])


def _cleaned(value: Any, depth: int) -> Any:
    if not depth:
        raise RecursionError
    if isinstance(value, dict):
        return {valid_text(key): _cleaned(each, depth - 1) for key, each in value.items()}
    if isinstance(value, list):
        return [_cleaned(each, depth - 1) for each in value]
    return valid_text(value) if isinstance(value, str) else value


def _advice(error: json.JSONDecodeError) -> str:
    rest = error.doc[error.pos :].lstrip()
    if not rest or "Unterminated" in error.msg:
        return "the file ends too early. Close every quote and bracket."
    if rest.startswith("```"):
        return "this is not JSON. Remove the ``` lines that were pasted with it."
    if rest.startswith(("<<<<<<<", "=======")):
        return "a merge conflict is still open. Resolve it."
    if "escape" in error.msg:
        return "a backslash stands alone. Write it twice."
    if "Extra data" in error.msg:
        return "more follows the end of the JSON. Keep everything inside one pair of { }."
    if "delimiter" in error.msg:
        return "a comma, a colon or a quote is missing here, or just before. Add it."
    return 'a name or a value belongs here. Put text in "double quotes".'
