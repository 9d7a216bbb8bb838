"""What `moorage adopt` would change. It shows values and not the file's lines, which may have secrets anywhere."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from moorage.config.adopt.agent_files import AgentFile
from moorage.config.adopt.revision import EntryChange
from moorage.config.adopt.wrapping import HOME_VARIABLE
from moorage.config.shown import without_secrets
from moorage.domain.secrets import redact, secrets_in


def diff_lines(agent_file: AgentFile, changes: Sequence[EntryChange]) -> Iterator[str]:
    yield f"--- {agent_file}"
    yield f"+++ {agent_file}"
    for change in changes:
        yield f"@@ {change.entry.label} @@"
        before, after = _lines(change, change.entry.launch), _lines(change, change.launch)
        yield from (f"-{line}" for line in before if line not in after)
        yield from (f"+{line}" for line in after if line not in before)


def _lines(change: EntryChange, launch: dict[str, Any]) -> list[str]:
    entry = change.entry
    secrets = secrets_in({name: str(value) for name, value in entry.env.items()}, list(map(str, entry.words)))

    def masked(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(masked, value))
        return redact(value, secrets) if isinstance(value, str) else value

    shown = {
        key: masked(without_secrets(launch[key], ("args",))) for key in (entry.program_key, "args") if key in launch
    }
    if "env_vars" in launch:
        shown["env_vars"] = launch["env_vars"]
    if home := (launch.get(entry.env_key) or {}).get(HOME_VARIABLE):
        shown[f"{entry.env_key}.{HOME_VARIABLE}"] = home
    return [f"{key} = {json.dumps(value, ensure_ascii=False, default=str)}" for key, value in shown.items()]
