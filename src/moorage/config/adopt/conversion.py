"""An agent's entry, as one for config.toml, which expands no variables."""

import os
import re
import shlex
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from moorage.config import keys
from moorage.config.adopt.agent_files import AgentFile
from moorage.config.adopt.entries import AgentEntry, is_toml
from moorage.config.adopt.wrapping import HOME_VARIABLE
from moorage.config.edit.servers import Entry
from moorage.config.servers.respelling import respelled
from moorage.config.servers.variables import UnsetError, expand, project_variables, shell_word, variables_in, with_home
from moorage.domain.errors import ConfigError
from moorage.domain.secrets import redact, secrets_in

_IMPLIED = {"type", "source", "description"}
_WHOLE = re.compile(r"(?i:(bearer) +)?\$\{(?:env:)?(\w+)(?::-)?\}")
_BARE = re.compile(r"\$([A-Za-z_]\w*)", re.A)
_BARE_ALONE = re.compile(r"(?i:bearer +)?\$\w+")
_BEGINS_A_URL = re.compile(r"(?:\bfile:/+|://)\$\{(\w+)\}")
_ASKED = re.compile(r"\$\{(?:input|config|command):[^}]*\}|\{file:[^}]*\}")


class Converted(NamedTuple):
    """An entry for config.toml, with notes on what changed on the way."""

    entry: Entry
    notes: list[str]


def converted(source: AgentEntry, agent_file: AgentFile, env: Mapping[str, str]) -> Converted:
    """Translates an agent's entry into one for config.toml. Raises ConfigError if that cannot be done."""
    entry = _unwrapped(source) if source.is_stdio else dict(source.written)
    if is_toml(agent_file.path):
        return Converted(entry, [])
    if entry.get("envFile"):
        raise ConfigError('moorage reads no envFile. Export its variables, and write "env": {"A": "${A}"} instead.')
    if entry.get("sandboxEnabled"):
        raise ConfigError(
            "VS Code runs it in a sandbox, and moorage would not. Use `moorage mcp add` if you mean that."
        )
    entry = respelled(_mapped(entry, lambda text: _standard(text, agent_file, env)), agent_file.agent)
    dropped = sorted(entry.keys() - keys.SERVER.ours - _IMPLIED)
    entry = {key: entry[key] for key in entry if key in keys.SERVER.ours}
    if isinstance(login := entry.get("oauth"), dict):
        known = keys.OAUTH.ours | keys.OAUTH.foreign
        dropped += sorted(f"oauth.{key}" for key in login.keys() - known - {"enabled"})
        entry["oauth"] = _with_whole_redirect({key: login[key] for key in login if key in known})
    filler = _Filler(env, Path(source.project) if source.project else agent_file.project, entry)
    entry = filler.stdio(entry) if source.is_stdio else filler.http(entry)
    notes = [f"moorage has no use for its {', '.join(dropped)}."] * bool(dropped) + filler.notes()
    # An empty list of enabled tools means none, where no list means all.
    kept = {key: value for key, value in entry.items() if value not in ([], {}) or key == "enabled_tools"}
    return Converted(kept, notes)


def _with_whole_redirect(login: Entry) -> Entry:
    """Puts the port into the address, which then reads as it was registered."""
    found = re.fullmatch(r"(http://(?:localhost|127\.0\.0\.1))(/.*)", str(login.get("callback_url")))
    if not found or not isinstance(port := login.get("callback_port"), int) or not 0 < port < 1 << 16:
        return login
    return {key: login[key] for key in login if key != "callback_port"} | {
        "callback_url": f"{found[1]}:{port}{found[2]}"
    }


def _unwrapped(source: AgentEntry) -> Entry:
    if source.fault:
        raise ConfigError(source.fault)
    words, env, call = source.inner_words, source.env, source.hub
    if call and call.command:
        env = {name: env[name] for name in env if name != HOME_VARIABLE or name in (call.env or ())}
    elif source.runs_moorage:
        raise ConfigError("It runs moorage itself.")
    rest = {key: value for key, value in source.written.items() if key not in ("command", "args", source.env_key)}
    passed = rest.pop("env_vars", [])
    if isinstance(passed, list) and call:
        passed = [
            *passed,
            *(
                name
                for name in call.env or ()
                if name not in env and name not in passed and {"name": name} not in passed
            ),
        ]
    launch = {"command": words[0], "args": words[1:], "env": env, "env_vars": passed}
    return {key: value for key, value in launch.items() if value} | rest


def _standard(text: str, agent_file: AgentFile, env: Mapping[str, str]) -> str:
    """Returns `text` with OpenCode's {env:NAME}, and Gemini's and Qwen's $name, as ${NAME}."""

    def braced(found: re.Match[str]) -> str:
        # They leave a word alone that names no variable, as in ?$top=5. What looks like one may be set later.
        name = found[1]
        is_variable = name in env or name.isupper() or _BARE_ALONE.fullmatch(text) or secrets_in({name: "?" * 32})
        return f"${{{name}}}" if is_variable else found[0]

    text = re.sub(r"(?<!\$)\{env:(\w+)\}", r"${\1}", text).replace("${/}", os.sep)
    return _BARE.sub(braced, text) if agent_file.agent in ("gemini", "qwen") else text


def _mapped(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _mapped(each, change) for key, each in value.items()}
    if isinstance(value, list):
        return [_mapped(each, change) for each in value]
    return change(value) if isinstance(value, str) else value


class _Filler:
    """Fills in variables now, but for secrets and those that are not set: the user kept these out of the file."""

    def __init__(self, env: Mapping[str, str], project: Path | None, entry: Entry) -> None:
        self._env, self._project = env, project
        self._known = {"HOME": env.get("HOME") or os.path.expanduser("~"), "pathSeparator": os.sep}
        if project:
            self._known |= project_variables(project)
        elif entry.get("cwd", "${workspaceFolder}") == "${workspaceFolder}":  # which is where moorage starts a server
            self._known |= dict.fromkeys(("workspaceFolder", "workspaceRoot", "CLAUDE_PROJECT_DIR", "PWD"), ".")
        self._filled: set[str] = set()
        self._to_export: list[str] = []

    def notes(self) -> list[str]:
        filled = f"It has what {', '.join(sorted(self._filled))} stood for just now."
        asked = f"Its agent filled in {', '.join(self._to_export)}. Export that where moorage's client starts."
        return [filled] * bool(self._filled) + [asked] * bool(self._to_export)

    def stdio(self, entry: Entry) -> Entry:
        own, passed, env, late = entry.get("env", {}), list(entry.get("env_vars", ())), {}, {}
        for name, value in own.items():
            if not isinstance(value, str):
                env[name] = value
            elif _ASKED.fullmatch(value):
                passed.append(name)
                self._to_export.append(name)
            elif (whole := _WHOLE.fullmatch(value)) and whole.groups() == (None, name):
                passed.append(name)
            elif (now := self._now(with_home(value))) is not None:
                env[name] = now
            else:
                late[name] = with_home(value)
        written = [
            with_home(word) if isinstance(word, str) else word for word in (entry["command"], *entry.get("args", ()))
        ]
        # A shell or mcp-remote expands what the entry's own `env` sets.
        words = [self._now(word, tuple(own)) if isinstance(word, str) else word for word in written]
        if late or None in words:
            texts = [*late.values(), *(str(old) for old, new in zip(written, words, strict=True) if new is None)]
            passed += [name for text in texts for name in variables_in(text) if name not in self._known]
            words = ["sh", "-c", self._script(late, written, words, passed)]
        launch = {"command": words[0], "args": words[1:], "env": env, "env_vars": list(dict.fromkeys(passed))}
        cwd = self._settled(with_home(str(entry.get("cwd", "."))), "cwd")
        cwd = os.path.normpath(os.path.join(self._project or "", cwd))
        rest = {key: value for key, value in entry.items() if key not in (*launch, "cwd")}
        return launch | ({} if cwd == "." else {"cwd": cwd}) | rest

    def http(self, entry: Entry) -> Entry:
        written = entry.pop("http_headers", {})
        if not isinstance(written, dict):
            raise ConfigError("Its headers are not a table. Give each header's value under its name.")
        entry = {key: _mapped(value, partial(self._settled, key=key)) for key, value in entry.items()}
        for name, value in written.items():
            whole = _WHOLE.fullmatch(str(value))
            if whole and not whole[1]:
                entry.setdefault("env_http_headers", {})[name] = whole[2]
            elif whole and name.lower() == "authorization":
                entry["bearer_token_env_var"] = whole[2]
            else:
                entry.setdefault("http_headers", {})[name] = self._settled(str(value), f"header {name}")
        return entry

    def _script(self, late: dict[str, str], written: list[Any], words: list[Any], passed: list[str]) -> str:
        if odd := [name for name in (*late, *passed) if not re.fullmatch(r"[A-Za-z_]\w*", str(name), re.A)]:
            raise ConfigError(f"A shell would have to fill in {odd[0]}, and knows no such names. Rename the variable.")
        if editors := [name for name in passed if name in project_variables(Path())]:
            raise ConfigError(f"It uses {editors[0]}, which only an editor can fill in. Write the path instead.")
        exports = [f"export {name}={shell_word(value, self._known)}; " for name, value in late.items()]
        line = [
            shell_word(old, self._known) if new is None else shlex.quote(str(new))
            for old, new in zip(written, words, strict=True)
        ]
        return f"{''.join(exports)}exec {' '.join(line)}"

    def _settled(self, text: str, key: str) -> str:
        if (now := self._now(text)) is None:
            raise ConfigError(
                f"Its {key} uses a variable that is secret or not set, and config.toml expands none. "
                "Use `moorage mcp add`."
            )
        return now

    def _now(self, text: str, left: tuple[str, ...] = ()) -> str | None:
        if asked := _ASKED.search(text):
            raise ConfigError(f"It uses {asked[0]}, which only its agent can fill in. Use a variable: ${{NAME}}.")
        if (in_url := _BEGINS_A_URL.search(text)) and self._known.get(in_url[1]) == ".":
            raise ConfigError(
                f"It has a URL with {in_url[1]}, which only an editor can fill in. Write the path instead."
            )
        used = {name for name in variables_in(text) if name not in self._known and name not in left}
        values = {name: self._env.get(name, "") for name in used}
        if secrets_in(values) or any(redact(value) != value for value in values.values()):
            return None
        try:
            text = expand(text, {name: self._env[name] for name in used if name in self._env} | self._known, left)
        except UnsetError:
            return None
        self._filled |= used
        return text
