"""Keeping secrets out of messages that quote a command line, a server's stderr or a provider's reply."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise

HIDDEN = "***"
SHORTEST_SECRET = 4

_SECRET_NAME = re.compile(r"key|token|secret|passw|credential|auth|cookie|dsn|(?:^|[_-])(?:pat|pass|pwd)$", re.I)
_OPAQUE_VALUE = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w+=-]{24,}")
_IN_TEXT = re.compile(
    r"(?<=://)(?:[^\s/@:]{0,99}:(?!\d+/)[^\s@]{1,256}|[^\s/@]{1,256})(?=@)"  # a URL's user and password
    r"|(?<=bearer )[\w.~+/=-]{8,}"
    r"|(?:(?<=key=)|(?<=token=)|(?<=secret=)|(?<=password=))[^\s&'\"]+",
    re.I,
)
_JSON_MEMBER = re.compile(r'"([\w-]+)"\s*:\s*"([^"]+)"')
_URL = re.compile(r"://\S+")
_ASSIGNMENT = re.compile(r"([\w-]+)(?:=|: ?)(.+)", re.S)


def secrets_in(env: Mapping[str, str], argv: Sequence[str] = ()) -> list[str]:
    """Finds the values in an environment and a command line that are named like secrets or look like tokens."""
    pairs = list(env.items())
    for text in [*env.values(), *argv[1:]]:
        pairs += _JSON_MEMBER.findall(text)
        pairs += [("", part) for url in _URL.findall(text) for part in re.split(r"[/?&=]", url)]
    # An argument may be a whole command line, as after `sh -c`.
    words = [word.strip("\"'") for argument in argv for word in argument.split()]
    for before, argument in [*pairwise(argv), *pairwise(words)]:
        if assignment := _ASSIGNMENT.fullmatch(argument):
            pairs.append((assignment[1], assignment[2].strip("\"'")))
        if not argument.startswith("-"):
            pairs.append((before if before.startswith("-") and "=" not in before else "", argument))
    return [value for name, value in pairs if _SECRET_NAME.search(name) or _OPAQUE_VALUE.fullmatch(value)]


def bare_url(url: str) -> str:
    """Gives a URL without the parts in which keys are passed: the user, the query and the fragment."""
    scheme, _, rest = re.split("[?#]", url)[0].partition("://")
    host, slash, path = rest.partition("/")
    return f"{scheme}://{host.rpartition('@')[2]}{slash}{path}"


def redact(text: str, secrets: Iterable[str] = ()) -> str:
    """Hides the given secrets in a text, and whatever else there looks like a password or a token."""
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= SHORTEST_SECRET:
            text = text.replace(secret, HIDDEN)
    return _IN_TEXT.sub(HIDDEN, text)
