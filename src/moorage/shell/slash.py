"""Reading the words after a slash command, which are quoted as in a shell."""

import shlex

from moorage.domain.errors import InvalidInputError

_LONGEST = 1 << 16


def turn_and_paths(typed: str) -> tuple[int | None, list[str] | None]:
    """Reads `[N] [PATH…]`. A path may have the `@` of a completion, and N the `--turn` of the command line."""
    if len(typed) > _LONGEST:
        raise InvalidInputError(f"That is over {_LONGEST:,} characters. Name fewer files at a time.")
    try:
        words = shlex.split(typed)
    except ValueError:
        raise InvalidInputError("A quote is left open. Put a path that has spaces or ' in double quotes.") from None
    words, turn = words[words[:1] == ["--turn"] :], None
    if words and words[0].isascii() and words[0].isdigit() and len(words[0]) < 10 and not (turn := int(words.pop(0))):
        raise InvalidInputError("Turns are counted from 1.")
    return turn, [each.removeprefix("@") for each in words] or None
