"""Translates the keys of an entry in another agent's JSON into those of config.toml."""

import re
import shlex
from contextlib import suppress
from typing import Any

from moorage.config.keys import JSON_NAMES

HTTP_TYPES = ("http", "sse", "streamable-http", "streamablehttp", "streamable_http", "remote")

_SPELLINGS = {written: key for key, written in JSON_NAMES.items()} | {"serverUrl": "url", "httpUrl": "url"}
_LOGIN_SPELLINGS = _SPELLINGS | {
    "CLIENT_ID": "client_id",
    "CLIENT_SECRET": "client_secret",
    "redirectUri": "callback_url",
    "redirect_uri": "callback_url",
    "scope": "scopes",
}
_REDIRECTS = {
    "claude-code": ("http://localhost/callback", None),
    "cursor": ("http://localhost/callback", 8787),
    "gemini": ("http://localhost/oauth/callback", None),
    "opencode": ("http://127.0.0.1/mcp/oauth/callback", 19876),
    "qwen": ("http://localhost/oauth/callback", 7777),
    "vscode": ("http://127.0.0.1/", 33418),
}
"""Where each agent has a browser come back to, and on which port if the entry names none."""


def respelled(written: dict[str, Any], agent: str | None = None) -> dict[str, Any]:
    """Returns the entry with moorage's keys. `agent` is the one that it was written for, if that is known."""
    entry = _renamed(written, _SPELLINGS)
    if written.get("httpUrl"):  # Gemini prefers it to `url`
        entry["url"] = written["httpUrl"]
    for key in ("env", "http_headers"):
        if isinstance(entry.get(key), dict):
            entry[key] = {name: value for name, value in entry[key].items() if value is not None}
    _respell_tools(entry)
    _respell_login(entry, agent or _written_for(written))
    if str(entry.pop("disabled", False)).lower() == "true":
        entry["enabled"] = False
    if "type" in entry:
        entry["type"] = str(entry["type"]).strip().lower()
        if "url" in entry and "command" in entry:
            del entry["command" if entry["type"] in HTTP_TYPES else "url"]
    if not entry.get("args") and (words := _words(entry.get("command"))):
        entry["command"], entry["args"] = words[0], words[1:]
    return entry


def _respell_tools(entry: dict[str, Any]) -> None:
    if isinstance(entry.get("tools"), str):
        entry["tools"] = [name.strip() for name in entry["tools"].split(",")]
    if isinstance(entry.get("tools"), list) and "*" not in (tools := entry.pop("tools")):  # Copilot's
        _narrow(entry, tools)
    if (included := entry.pop("includeTools", None)) is not None:  # in Gemini and Qwen, read(a) allows read
        names = included if isinstance(included, list) else [included]
        _narrow(entry, [name.partition("(")[0] if isinstance(name, str) else name for name in names])
    for key in ("excludeTools", "disabledTools"):
        if (excluded := entry.pop(key, None)) and isinstance(earlier := entry.get("disabled_tools", []), list):
            entry["disabled_tools"] = [*earlier, *(excluded if isinstance(excluded, list) else [excluded])]


def _narrow(entry: dict[str, Any], names: list[Any]) -> None:
    if isinstance(earlier := entry.get("enabled_tools", names), list):
        entry["enabled_tools"] = [name for name in earlier if name in names]


def _respell_login(entry: dict[str, Any], agent: str | None) -> None:
    if isinstance(entry.get("oauth"), bool):
        del entry["oauth"]
    if "oauth" not in entry and isinstance(entry.get("auth"), dict):  # Cursor's
        entry["oauth"] = entry.pop("auth")
    if not isinstance(entry.get("oauth"), dict):
        return
    login = entry["oauth"] = _renamed(entry["oauth"], _LOGIN_SPELLINGS)
    if secret := re.fullmatch(r"\$\{(?:env:)?(\w+)\}", str(login.get("client_secret"))):
        login["client_secret_env_var"] = secret[1]
        del login["client_secret"]
    if scopes := login.pop("scopes", None):
        entry["scopes"] = re.findall(r"(?:\$\{[^{}]*\}|\S)+", scopes) if isinstance(scopes, str) else scopes
    # An issuer takes only the address that the client was registered with, which is that agent's.
    if "client_id" in login and "callback_url" not in login and agent in _REDIRECTS:
        login["callback_url"], port = _REDIRECTS[agent]
        if port:
            login.setdefault("callback_port", port)


def _written_for(written: dict[str, Any]) -> str | None:
    """Tells the agent by how the entry spells its login. moorage's and Codex's own spelling gives None."""
    login = written.get("oauth") or written.get("auth")
    if not isinstance(login, dict):
        return None
    if written.get("type") == "remote":
        return "opencode"
    if "httpUrl" in written:
        return "gemini"
    return "cursor" if "CLIENT_ID" in login else "claude-code" if "clientId" in login else None


def _renamed(table: dict[str, Any], spellings: dict[str, str]) -> dict[str, Any]:
    return {spellings.get(key, key): value for key, value in table.items() if value not in (None, "")}


def _words(command: object) -> list[Any]:
    """Some clients take a whole command line as `command`. A path may have spaces of its own, so it is left whole."""
    if isinstance(command, str) and re.fullmatch(r"[\w.+-]{1,99} .{1,4000}", command):
        with suppress(ValueError):
            return shlex.split(command)
    return command if isinstance(command, list) else []
