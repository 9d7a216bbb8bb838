"""Reading text files as editors really save them."""

import codecs
from collections.abc import Callable

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
_SAMPLE = 512


def decode_text(data: bytes) -> str:
    """The text of a file, with LF line ends."""
    return decode_exactly(data).replace("\r\n", "\n").replace("\r", "\n")


def decode_exactly(data: bytes) -> str:
    """The text in any Unicode encoding, else Windows-1252, without byte order marks or a DOS end mark."""
    if encoding := _wide_encoding(data):
        text = data.decode(encoding, "replace")
    else:
        data = data.removeprefix(codecs.BOM_UTF8)
        try:
            # Not final: the caller may have cut the file inside a character.
            text = codecs.getincrementaldecoder("utf-8")().decode(data, final=False)
            if text.isascii():  # nothing speaks for UTF-8, so what looks cut is a last letter in Windows-1252
                text += data[len(text) :].decode("cp1252", "replace")
        except UnicodeDecodeError:
            text = "".join(_decode_line(line) for line in data.splitlines(keepends=True))
    return text.lstrip("\ufeff").rstrip("\x1a\0")


def opened_for_editing(data: bytes) -> tuple[str, Callable[[str], bytes]]:
    """The text, and what saves an edited one in the same encoding, with the same marks and line ends."""
    wide = _wide_encoding(data)
    # Bytes that are not UTF-8 are carried through as they are, and `decode_text` takes each line by itself.
    encoding, errors = (wide, "replace") if wide else ("utf-8", "surrogateescape")
    whole = data.decode(encoding, errors)
    start, end = len(whole) - len(whole.lstrip("\ufeff")), len(whole.rstrip("\x1a\0"))
    text = whole[start:end]
    line_end = next((each for each in ("\r\n", "\r") if each in text and "\n" not in text.replace(each, "")), "\n")

    def save(edited: str) -> bytes:
        return (whole[:start] + edited.replace("\n", line_end) + whole[end:]).encode(encoding, errors)

    return text.replace(line_end, "\n"), save


def _wide_encoding(data: bytes) -> str | None:
    return next((name for mark, name in _MARKS if data.startswith(mark)), None) or _unmarked_utf16(data)


def _unmarked_utf16(data: bytes) -> str | None:
    sample = data[:_SAMPLE]
    even, odd = sample[::2].count(0), sample[1::2].count(0)
    if abs(odd - even) <= len(sample) // 4:
        return None
    return "utf-16-le" if odd > even else "utf-16-be"


def _decode_line(line: bytes) -> str:
    try:
        return line.decode()
    except UnicodeDecodeError:
        return line.decode("cp1252", "replace")
