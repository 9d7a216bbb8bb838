"""The command lines that editors and agents run at every window, read without argparse, which is slow to import.

It knows only their plain forms. Anything else, and so every mistake, is left to grammar.py.
"""

from moorage.client import bare_json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_DEFAULTS: "dict[str, dict[str, object]]" = {
    "app-server": {"listen": "stdio://"},
    "mcp-server": {},
    "acp": {"action": None},
    "hub": {"server": None, "name": None, "env": None, "search": False, "url": False, "new_token": False},
}


class _Options:
    """A stand-in for argparse's Namespace."""


def parse_quickly(arguments: list[str]) -> "Any":
    """Returns the options of a plain command line, or None if the grammar is needed to read it."""
    found: dict[str, Any] = {"command": None, "profile": None, "no_daemon": False, "overrides": [], "wrapped": None}
    words = iter(arguments)
    for word in words:
        command = found["command"]
        if command is None and word in _DEFAULTS:
            found |= _DEFAULTS[word] | {"command": word}
        elif command == "hub" and word == "--":
            found["wrapped"] = list(words)
        elif command == "hub" and word == "--search":
            found["search"] = True
        elif command == "hub" and not word.startswith("-") and found["server"] is None:
            found["server"] = word
        elif command != "app-server" or word not in ("--stdio", "--analytics-default-enabled"):
            flag, equals, value = word.partition("=") if word.startswith("--") else (word, "", "")
            value = value if equals else next(words, "")
            if not value or value.startswith("-") or not _take(found, flag, value):
                return None
    if found["command"] is None:
        return None
    options = _Options()
    vars(options).update(found)
    return options


def _take(found: "dict[str, Any]", flag: str, value: str) -> bool:
    """Records a flag's value in `found`, and says whether the flag is one that this module knows."""
    match flag, found["command"]:
        case "-c" | "--config", _ if "=" in value and value.partition("=")[0].strip():
            found["overrides"].append(value)
        case "-m" | "--model", _:
            found["overrides"].append(f"model={bare_json.dumps(value)}")
        case "--enable" | "--disable", _:
            found["overrides"].append(f"features.{value}={bare_json.dumps(flag == '--enable')}")
        case "-p" | "--profile", _:
            found["profile"] = value
        case "--name", "hub":
            found["name"] = value
        case "--env", "hub":
            found["env"] = [*(found["env"] or ()), value]
        case _:
            return (flag, value, found["command"]) == ("--listen", "stdio://", "app-server")
    return True
