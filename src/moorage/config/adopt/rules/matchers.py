"""Lists of allowed and denied servers as Claude Code and VS Code write them: by name, command line or URL."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress

from moorage.config.adopt.rules.patterns import matches
from moorage.config.adopt.rules.settings import AgentServer, Settings
from moorage.config.servers.variables import UnsetError, expand

_VARIABLE = re.compile(r"\$\{[^{}]*\}")
_PARTS = re.compile(r"(?:([^/]*)://)?(?:[^/?#]*@)?([^/?#]*)([^?#]*)(\?[^#]*)?.*", re.S)


def may_fit(rule: Settings, server: AgentServer, env: Mapping[str, str]) -> bool:
    """Tells whether a rule fits, giving it the benefit of every doubt, such as a variable that is not set here."""
    if server.url and (pattern := rule.texts("serverUrl")):
        url = _expanded(server.url, env)
        return bool(_VARIABLE.search(url)) or _fits_url(_VARIABLE.sub("*", _expanded(pattern[0], env)), url, True)
    return rule.at("serverName") == server.name or rule.values == server.name or _may_be_command(rule, server, env)


def surely_fits(rule: Settings, server: AgentServer, env: Mapping[str, str]) -> bool:
    """Tells whether a rule fits beyond doubt."""
    if server.url and (pattern := rule.texts("serverUrl")):
        return _fits_url(_expanded(pattern[0], env), _expanded(server.url, env), False)
    if server.words and (words := rule.texts("serverCommand")):
        return [_expanded(word, env) for word in words] == [_expanded(word, env) for word in server.words]
    return bool(rule.at("serverName") == server.name)


def naming_command(rules: Iterable[Settings], server: AgentServer, env: Mapping[str, str]) -> str | None:
    """Returns the origin of the first rule that may fit the server's command line."""
    return next((rule.origin for rule in rules if _may_be_command(rule, server, env)), None)


def _may_be_command(rule: Settings, server: AgentServer, env: Mapping[str, str]) -> bool:
    def may_be(one: str, other: str) -> bool:
        one, other = _expanded(one, env), _expanded(other, env)
        return one == other or bool(_VARIABLE.search(one + other))

    words = rule.texts("serverCommand")
    return bool(words) and len(words) == len(server.words) and all(map(may_be, words, server.words))


def _expanded(text: str, env: Mapping[str, str]) -> str:
    with suppress(UnsetError):
        return expand(text, env)
    return text


def _fits_url(pattern: str, url: str, is_lenient: bool) -> bool:
    """Compares part by part, so that a star in the host does not reach into the path."""
    wanted, given = _parts(pattern), _parts(url)
    if is_lenient:
        wanted[2:] = [wanted[2].rstrip("/").lower(), wanted[3] or "*"]
        given[2] = given[2].lower()
        paths = [given[2].rstrip("/"), given[2].rstrip("/") + "/"]
    else:
        paths = [given[2] or "/"]
    is_open = not wanted[2] or wanted[2].endswith("*")
    return (
        matches(wanted[0] or "*", given[0])
        and matches(wanted[1], given[1])
        and any(matches(wanted[2] or "*", path) for path in paths)
        and matches(wanted[3] or "*" * is_open, given[3])
    )


def _parts(url: str) -> list[str]:
    found = _PARTS.fullmatch(url.strip())
    scheme, host, path, query = found.groups("") if found else ("",) * 4
    usual_port = {"http": ":80", "https": ":443"}.get(scheme.lower(), "")
    return [scheme.lower(), host.lower().removesuffix(usual_port).rstrip("."), path, query]
