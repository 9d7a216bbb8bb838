"""An agent's file with some of its entries changed, and nothing else."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from moorage.config.adopt.entries import AgentEntry, entries_in, is_toml, parse_agent_file
from moorage.config.adopt.wrapping import HOME_VARIABLE, EntryOutcome
from moorage.config.edit.key_paths import KeyPath
from moorage.config.edit.source_text import SourceText
from moorage.config.edit.toml_text import canonical
from moorage.domain.errors import ConfigError
from moorage.files.text import opened_for_editing


class EntryChange(NamedTuple):
    """An entry, and the launch that replaces its own."""

    entry: AgentEntry
    launch: dict[str, Any]


class Revision(NamedTuple):
    """A file's new bytes, with what changed and notes on what did not."""

    data: bytes
    changes: list[EntryChange]
    notes: list[str]


def revised(path: Path, data: bytes, decide: Callable[[AgentEntry], EntryOutcome]) -> Revision:
    """Works out a file's new bytes, with each entry as `decide` wants it. Raises ConfigError."""
    document = parse_agent_file(path, data)
    outcomes = [(entry, decide(entry)) for entry in entries_in(path, document)]
    changes = [EntryChange(entry, outcome.launch) for entry, outcome in outcomes if outcome.launch]
    notes = [f"{entry.label} {outcome.note}" for entry, outcome in outcomes if outcome.note]
    return Revision(_with_changes(path, data, document, changes) if changes else data, changes, notes)


def _with_changes(path: Path, data: bytes, document: dict[str, Any], changes: list[EntryChange]) -> bytes:
    text, save = opened_for_editing(data, path)
    for change in changes:
        document = _with_value(document, change.entry.launch_path, change.launch)
    with suppress(LookupError, ValueError):
        # One after the other, since two neighbours that both go would each take the comma between them.
        for edit in (_edit_command, _edit_env, _edit_env_vars):
            source = SourceText(text, is_toml(path))
            for change in changes:
                edit(source, change)
            text = source.edited()
        # Whatever its layout, a file that would come to mean anything else is left alone.
        edited = save(text)
        with suppress(ConfigError):
            if canonical(parse_agent_file(path, edited)) == canonical(document):
                return edited
    raise ConfigError(f"{path} is laid out in a way that moorage cannot keep. Change its entries by hand.")


def _with_value(table: dict[str, Any], path: KeyPath, value: Any) -> dict[str, Any]:
    return table | {path[0]: _with_value(table[path[0]], path[1:], value) if path[1:] else value}


def _edit_command(source: SourceText, change: EntryChange) -> None:
    entry, after = change
    before, at = entry.launch, entry.launch_path
    # A word that moves between `command` and `args` keeps its quotes and escapes.
    places = {
        word: (*at, "args", str(index)) for index, word in enumerate(before.get("args") or ()) if isinstance(word, str)
    }
    if not entry.has_one_list:
        places[before[entry.program_key]] = (*at, entry.program_key)

    def spelled(value: Any) -> str:
        if isinstance(value, list):
            return f"[{', '.join(map(spelled, value))}]"
        return source.spelling(places[value]) if isinstance(value, str) and value in places else source.spelled(value)

    for key in (entry.program_key, "args"):
        old, new = before.get(key), after.get(key)
        if key in before and key not in after:
            source.remove((*at, key))
        elif key in after and key not in before:
            source.add((*at, key), spelled(new), after=entry.program_key)
        elif isinstance(old, list) and isinstance(new, list):
            kept = _shared_end(old, new)
            if old != new:
                source.replace_first((*at, key), len(old) - kept, [spelled(each) for each in new[: len(new) - kept]])
        elif old != new:
            source.replace((*at, key), spelled(new))


def _edit_env_vars(source: SourceText, change: EntryChange) -> None:
    entry, after = change
    path, old, new = (*entry.launch_path, "env_vars"), entry.launch.get("env_vars"), after.get("env_vars")
    if old == new:
        return
    if new is None:
        source.remove(path)
    elif old is None:
        source.add(path, source.spelled(new), after="args" if "args" in after else entry.program_key)
    else:
        kept = _shared_end(old, new)
        source.replace_first(path, len(old) - kept, [source.spelled(each) for each in new[: len(new) - kept]])


def _shared_end(one: list[Any], other: list[Any]) -> int:
    pairs = zip(reversed(one), reversed(other), strict=False)
    return next((count for count, (a, b) in enumerate(pairs) if a != b), min(len(one), len(other)))


def _edit_env(source: SourceText, change: EntryChange) -> None:
    entry, after = change
    key = entry.env_key
    path, old, new = (*entry.launch_path, key), entry.launch.get(key), after.get(key)
    if old == new:
        return
    if key not in after:
        source.remove(path)
    elif key not in entry.launch:
        source.add(path, source.spelled(new), after="args" if "args" in after else entry.program_key)
    elif old is None or new is None:
        source.replace(path, source.spelled(new))
    elif HOME_VARIABLE in new:
        source.add((*path, HOME_VARIABLE), source.spelled(new[HOME_VARIABLE]))
    else:
        source.remove((*path, HOME_VARIABLE))
