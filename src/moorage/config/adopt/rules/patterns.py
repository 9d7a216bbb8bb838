"""Patterns of names, in which * stands for any text and ? for one character."""

from fnmatch import fnmatchcase


def matches(pattern: str, name: str) -> bool:
    return fnmatchcase(name, pattern.replace("[", "[[]"))


def is_literal(pattern: str) -> bool:
    return "*" not in pattern and "?" not in pattern


def after(prefix: str, pattern: str) -> list[str]:
    """Returns the patterns that the rest of a name may fit, for the whole to fit `pattern` if it begins with `prefix`.

    Agents put the server's name before a tool's, so this turns their rule into rules on the tool's own name.
    """
    # A star that the prefix ends in may go on into the rest.
    rests = [
        pattern[at - 1 :] if pattern[at - 1 : at] == "*" else pattern[at:]
        for at in range(len(pattern) + 1)
        if matches(pattern[:at], prefix)
    ]
    if any(set(rest) == {"*"} for rest in rests):
        return ["*"]
    return [rest for rest in dict.fromkeys(rests) if rest]
