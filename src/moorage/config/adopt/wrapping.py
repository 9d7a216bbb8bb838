"""What an entry becomes when it goes through the hub, and when it no longer does."""

import os
import re
from collections.abc import Collection, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from moorage.config.adopt.entries import AgentEntry
from moorage.config.adopt.rules.rulebook import Rulebook
from moorage.config.servers.hub_entries import HubCall
from moorage.config.servers.variables import project_variables
from moorage.domain.variables import MIRROR_VARIABLES, NETWORK_VARIABLES

HOME_VARIABLE = "MOORAGE_HOME"

_SHELLS = ("sh", "bash", "dash", "zsh", "fish")
_CONTAINER_TOOLS = ("docker", "podman", "nerdctl")
_CONTAINER_VARIABLE = re.compile(r"(?:-e=?|--env=)([A-Za-z_]\w*)")
_REFERENCE = re.compile(r"\$\{?(?!(?:env|input|config|command):\w)([A-Za-z_]\w*)", re.A)
_NOT_INHERITED = {"PWD", "_", "userHome", *project_variables(Path())} - {"CLAUDE_PROJECT_DIR"}
_PASSED_BY_CODEX = {"CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "PIP_CERT", "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE"}
_WITHHELD = tuple(sorted({*NETWORK_VARIABLES, *MIRROR_VARIABLES} - _PASSED_BY_CODEX))
"""Standard variables that Codex passes on only if `env_vars` names them. A server without them cannot be shared."""


class HubCommand(NamedTuple):
    """How an agent reaches moorage."""

    program: tuple[str, ...]
    home: str | None = None
    """None for a file that other machines read."""
    is_default_home: bool = True
    standard: tuple[str, ...] = ()
    """The standard variables that the user has set."""


class EntryOutcome(NamedTuple):
    """What is to become of one entry, and what to tell the user of it."""

    launch: dict[str, Any] | None = None
    """What takes the place of the entry's `launch`, if anything does."""
    note: str | None = None


def wrapped(entry: AgentEntry, hub: HubCommand, *, inherits: bool) -> EntryOutcome:
    """Gives the launch that sends an entry through the hub.

    `inherits` is false for an agent that passes on only the variables that an entry names.
    """
    if not entry.is_stdio:
        return EntryOutcome()
    if reason := entry.fault or _reason_to_stay(entry):
        return EntryOutcome(note=f"is left as it is. {reason}")
    if (call := entry.hub) and call.command:
        return EntryOutcome(_refreshed(entry, call, hub))
    if entry.runs_moorage:
        return EntryOutcome()
    names = sorted({*_named_variables(entry), *(_inherited_variables(entry) if inherits else ())})
    is_open = bool(entry.written.get("envFile")) or any("," in name for name in names)
    options = ["--name", entry.name, *(() if is_open else _env_option(names))]
    launch = _with_words(entry, [*hub.program, "hub", *options, "--", *entry.words])
    withheld = [] if inherits else [name for name in _WITHHELD if name in hub.standard and name not in names]
    if withheld and isinstance(launch.get("env_vars", []), list):
        launch["env_vars"] = [*withheld, *_env_vars(entry)]
    # An agent that starts from the desktop has none of the shell's variables, and an entry may move HOME.
    if hub.home and (not hub.is_default_home or "HOME" in entry.env) and HOME_VARIABLE not in names:
        launch[entry.env_key] = (launch.get(entry.env_key) or {}) | {HOME_VARIABLE: hub.home}
    note = "keeps its agent's whole environment, since --env cannot list its variables. Other agents will not share it."
    return EntryOutcome(launch, note if is_open else None)


def within_rules(entry: AgentEntry, outcome: EntryOutcome, rules: Rulebook) -> EntryOutcome:
    """Returns what `wrapped` gave, unless the agent would then treat the server differently."""
    if not (inner := entry.inner_words):
        return outcome
    if inner != entry.words:  # it goes through the hub already
        if rules.command_rule(entry, entry.words):
            return EntryOutcome()
        if origin := rules.command_rule(entry, inner):
            note = f"is taken out of the hub again. A rule in {origin} names its command line, which the hub hides."
            return EntryOutcome(unwrapped(entry).launch, note)
    elif outcome.launch:
        if origin := rules.command_rule(entry, inner):
            return EntryOutcome(
                note=f"is left as it is. A rule in {origin} names its command line, which the hub would hide."
            )
        if cause := rules.sandbox(entry):
            return EntryOutcome(
                note=f"is left as it is. Its agent runs it in a sandbox, by {cause}, and the hub is outside."
            )
        if origin := rules.completed_in(entry):
            advice = "Give both the same keys and variables, with `args`, to adopt it."
            return EntryOutcome(note=f"is left as it is. Its agent merges it with the entry in {origin}. {advice}")
    return outcome


def unwrapped(
    entry: AgentEntry, original: AgentEntry | None = None, standard: Collection[str] | None = None
) -> EntryOutcome:
    """Gives the launch that takes an entry out of the hub again.

    `original` is the entry in a backup. It tells only what the wrapped one cannot, such as an absent `args`. `standard`
    is that of the HubCommand which wrapped it. Any other name in `env_vars` is the user's.
    """
    if not entry.is_stdio or entry.fault or not (call := entry.hub) or not call.command:
        return EntryOutcome()
    words, earlier = entry.inner_words, original.launch if original else None
    launch = _with_words(entry, words)
    if (
        original
        and earlier
        and original.words == words
        and original.program_key == entry.program_key
        and not entry.has_one_list
        and not original.has_one_list
    ):
        launch[entry.program_key] = earlier[entry.program_key]
        _restore(launch, "args", earlier)
    if HOME_VARIABLE in entry.env and HOME_VARIABLE not in (*(call.env or ()), *(original.env if original else ())):
        launch[entry.env_key] = {name: value for name, value in launch[entry.env_key].items() if name != HOME_VARIABLE}
        if not launch[entry.env_key] and not (earlier or {}).get(entry.env_key):
            _restore(launch, entry.env_key, earlier or {})
    own = [*(call.env or ()), *(_env_vars(original) if original else ())]
    added = [name for name in _WITHHELD if name not in own and (standard is None or name in standard)]
    if (kept := [each for each in _env_vars(entry) if each not in added]) != _env_vars(entry):
        launch["env_vars"] = kept
        if not kept and (earlier or {}).get("env_vars") != []:
            del launch["env_vars"]
    return EntryOutcome(launch)


def _restore(launch: dict[str, Any], key: str, earlier: dict[str, Any]) -> None:
    if key in earlier:
        launch[key] = earlier[key]
    else:
        launch.pop(key, None)


def _reason_to_stay(entry: AgentEntry) -> str | None:
    written = entry.written
    if written.get("sandboxEnabled"):
        return "VS Code runs it in a sandbox, and the hub would run it outside."
    if written.get("dev"):
        return "VS Code restarts or debugs its process, which the hub would own. Remove `dev` to adopt it."
    if any(written.get(key, "local") != "local" for key in ("environment_id", "experimental_environment")):
        return "It runs on another machine."
    if written.get("remote") is True:
        return "Zed runs it on another machine when a project is there."
    if "PYTHONHOME" in entry.env:
        return "Its PYTHONHOME would keep moorage from starting. Set that with `env` in its command instead."
    return None


def _refreshed(entry: AgentEntry, call: HubCall, hub: HubCommand) -> dict[str, Any] | None:
    """Brings a wrapped entry up to date.

    Since it was wrapped, it may have gained a variable, and moorage may have moved.
    """
    words = entry.words
    end = len(words) - len(call.command) - 1
    head = words[:end]
    if call.env is not None:
        known = (*call.env, HOME_VARIABLE, *(name for name in _WITHHELD if name not in entry.env))
        if missing := [name for name in _named_variables(entry) if name not in known and "," not in name]:
            at = max(index for index, word in enumerate(head) if str(word).partition("=")[0] == "--env")
            listed = head[at].partition("=")[2] if "=" in head[at] else "".join(head[at + 1 : at + 2])
            head[at : at + (1 if "=" in head[at] else 2)] = _env_option([*filter(None, [listed]), *sorted(missing)])
    if os.path.isabs(head[0]) and "$" not in head[0] and not os.path.exists(head[0]):
        head[: 3 if head[1:3] == ["-m", "moorage"] else 1] = hub.program
    return None if head == words[:end] else _with_words(entry, [*head, *words[end:]])


def _env_option(names: list[str]) -> list[str]:
    # An empty word would be lost by an agent that joins the words for a shell.
    return ["--env", ",".join(names)] if names else ["--env="]


def _with_words(entry: AgentEntry, words: list[Any]) -> dict[str, Any]:
    if entry.has_one_list:
        return entry.launch | {entry.program_key: words[: len(words) - len(entry.launch.get("args") or ())]}
    return entry.launch | {entry.program_key: words[0], "args": words[1:]}


def _env_vars(entry: AgentEntry) -> list[Any]:
    passed = entry.written.get("env_vars")
    return passed if isinstance(passed, list) else []


def _named_variables(entry: AgentEntry) -> set[str]:
    names = [each.get("name") if isinstance(each, dict) else each for each in _env_vars(entry)]
    return {*entry.env, *(name for name in names if isinstance(name, str))}


def _inherited_variables(entry: AgentEntry) -> Iterator[str]:
    """Yields the variables that the command line shows the server to take from its surroundings."""
    program, *args = map(str, entry.words)
    if os.path.basename(program) in _CONTAINER_TOOLS:
        joined = [f"-e{name}" if flag in ("-e", "--env") else name for flag, name in pairwise(("", *args))]
        yield from (found[1] for word in joined if (found := _CONTAINER_VARIABLE.fullmatch(word)))
    if os.path.basename(program) in _SHELLS or any("mcp-remote" in word for word in (program, *args)):
        yield from (name for word in args for name in _REFERENCE.findall(word) if name not in _NOT_INHERITED)
