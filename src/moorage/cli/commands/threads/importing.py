"""`moorage threads import`: making threads of the conversations of Codex and Claude Code."""

import asyncio
import json
from argparse import Namespace
from collections import Counter
from typing import Any

from moorage.cli.connect.threads import from_home, open_app_server, short_id
from moorage.cli.ui.progress import ProgressLine
from moorage.cli.ui.terminal import counted, one_line, remark
from moorage.domain.errors import InvalidInputError

_STATUSES = {
    "imported": "imported",
    "updated": "brought up to date",
    "unchanged": "unchanged since the last import",
    "continued": "continued both there and here, and left as they are here",
    "deleted": "deleted here; `moorage threads import ID` brings one back",
    "in_use": "open in moorage; import again once they are closed",
    "skipped": "empty, or a sub-agent's",
    "failed": "failed",
}
_NAMED = ("continued", "in_use")


def import_threads(options: Namespace) -> int:
    if options.here or options.archived:
        raise InvalidInputError("import goes through all conversations, so leave out --here and --archived.")
    results: list[Any] = []
    try:
        with ProgressLine("Importing conversations") as progress:
            last = asyncio.run(_import(options, results, progress))
    except KeyboardInterrupt:
        remark(f"Stopped after {counted(len(results), 'conversation')}. The same command goes on from there.")
        raise
    places, found = " or ".join(map(from_home, last["homes"])), {each["id"] for each in results}
    missing = (each for each in options.threads if each.lower() not in found)
    errors = [*last["errors"], *(f"No conversation in {places} has the id {each}." for each in missing)]
    for error in errors:
        remark(f"error: {one_line(error, 1000)}")
    counts = Counter(each["status"] for each in results)
    if options.json:
        print(json.dumps(results, indent=2))
    elif results:
        print(f"Found {counted(len(results), 'conversation')}:")
        print("\n".join(f"{counts[key]:>7,} {words}" for key, words in _STATUSES.items() if counts[key]))
    elif not errors:
        remark(f"There is no conversation in {places}. CODEX_HOME and CLAUDE_CONFIG_DIR name other folders.")
    return 1 if errors or counts["failed"] else 0


async def _import(options: Namespace, results: list[Any], progress: ProgressLine) -> Any:
    """Adds to `results` batch by batch, and returns the last batch."""
    params = {"agent": options.agent, "threadIds": options.threads or None, "again": bool(options.threads)}
    async with open_app_server(options) as server:
        while True:
            batch = await server.request("moorage/import", params)
            results += batch["results"]
            progress.update(done=len(results), total=batch["total"])
            for each in batch["results"]:
                _tell_of(each)
            if not batch["nextCursor"]:
                return batch
            params["cursor"] = batch["nextCursor"]


def _tell_of(result: Any) -> None:
    kind = "error" if result["status"] == "failed" else "warning"
    for note in result["notes"]:
        remark(one_line(f"{kind}: {from_home(result['path'])}: {note}", 1000))
    if result["status"] in _NAMED:
        why = "has been continued here" if result["status"] == "continued" else "is open"
        remark(f"warning: Thread {short_id(result['id'])} {why}, so what is new in its file was not imported.")
