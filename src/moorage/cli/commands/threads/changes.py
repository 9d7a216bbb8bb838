"""`moorage threads diff` and `moorage threads undo`: showing a thread's changes to files, and taking them back."""

import asyncio
import json
import sys
from argparse import Namespace
from collections.abc import Iterator, Mapping
from typing import Any

from moorage.cli.connect.threads import find, open_app_server, short_id
from moorage.cli.ui.keyboard import choose, forget_keys, is_attended
from moorage.cli.ui.progress import ProgressLine
from moorage.cli.ui.terminal import counted, harmless, remark, table, with_returns_shown
from moorage.domain.errors import InvalidInputError, MoorageError

Json = Mapping[str, Any]

_UNCERTAIN = "something else may have made a part of this change"
_COLOURS = {"+": "green", "-": "red", "@": "cyan", "#": "yellow", "d": "bold"}


def diff(options: Namespace) -> int:
    is_shown = sys.stdout.isatty() and not options.json
    with ProgressLine("Comparing the files"):
        found = asyncio.run(_diff(options, is_exact=not is_shown))
    if options.json:
        print(json.dumps(found, indent=2))
    elif is_shown:
        _show("".join(_parts(found)))
    else:
        sys.stdout.buffer.writelines(part.encode() for part in _parts(found))
        sys.stdout.buffer.flush()
    if not found["files"] and not options.json:
        remark(f"{f'Turn {options.turn}' if options.turn else 'The thread'} has no recorded changes to files.")
    return 0


def undo(options: Namespace) -> int:
    """Shows the plan, asks, and sends its token back, so that nothing else is done."""
    request = {"fromTurn": options.turn, "paths": options.paths or None, "redo": options.redo, "rewind": options.rewind}

    async def ask_for_plan() -> Any:
        async with open_app_server(options) as server:
            request["threadId"] = (await find(server, options.thread))[0].id
            return await server.request("moorage/changes/undo", request)

    async def carry_out() -> Any:
        async with open_app_server(options) as server:
            return await server.request("moorage/changes/undo", request | {"plan": plan["plan"]})

    with ProgressLine("Merging the files"):
        plan = asyncio.run(ask_for_plan())
    command = f"moorage threads undo {short_id(request['threadId'])}"
    must_ask = plan["plan"] and not (options.yes or options.dry_run)
    if not options.json or must_ask:
        stream = sys.stderr if options.json or (must_ask and is_attended()) else sys.stdout
        print(*map(harmless, _described(plan, command, options)), sep="\n", file=stream, flush=True)
    if must_ask:
        if not is_attended():
            raise InvalidInputError("There is no terminal to ask on, so nothing was changed. Add --yes.")
        forget_keys()
        if choose({"y": "redo" if options.redo else "undo", "n": "keep"}, lambda: False) != "y":
            remark("Nothing was changed.")
            return 1
    if plan["plan"] and not options.dry_run:
        with ProgressLine("Writing the files"):
            plan = asyncio.run(carry_out())
    if options.json:
        print(json.dumps(plan, indent=2))
    elif plan["isDone"]:
        print("Done." + ("" if options.redo or not plan["files"] else f" `{command} --redo` brings the changes back."))
    if conflicts := plan["conflicts"]:
        raise MoorageError(
            f"Nothing was changed, because of a conflict in {counted(len(conflicts), 'file')}:\n"
            + harmless("".join(f"  {each['path']}: {each['reason']}\n" for each in conflicts))
            + f"Put that right by hand, or name only the other files: {command} {'--redo ' * options.redo}PATH..."
        )
    if plan["leftOut"] and not plan["plan"]:
        raise MoorageError("Nothing was changed, since the record has nothing of the thread's that could be undone.")
    return 0


async def _diff(options: Namespace, *, is_exact: bool) -> Json:
    async with open_app_server(options) as server:
        request = {"threadId": (await find(server, options.thread))[0].id, "turn": options.turn, "exact": is_exact}
        found = await server.request("moorage/changes/diff", request | {"paths": options.paths or None})
        files = {each["path"]: each for each in found["files"]}
        while cut := [path for path, each in files.items() if each["isCut"]]:
            more = (await server.request("moorage/changes/diff", request | {"paths": cut}))["files"]
            if all(each["isCut"] for each in more):
                raise MoorageError("The thread's changes were undone while they were being read. Try again.")
            files |= {each["path"]: each for each in more if not each["isCut"]}
        return {**found, "files": list(files.values())}


def _parts(found: Json) -> Iterator[str]:
    """The diff, with remarks in lines that `git apply` passes over."""
    for each in found["leftOut"]:
        yield f"# Left out: {each['path']}: {each['reason']}\n"
    for each in found["files"]:
        if each["isUncertain"]:
            yield f"# Uncertain: {each['path']}: {_UNCERTAIN}\n"
        yield each["diff"]


def _show(text: str) -> None:
    from rich.console import Console  # slow to import, and a pipe does without

    console = Console()
    for line in harmless(with_returns_shown(text)).split("\n")[:-1]:
        console.out(line, style=_COLOURS.get(line[:1]), highlight=False)


def _described(plan: Json, command: str, options: Namespace) -> Iterator[str]:
    if plan["files"]:
        would = "But for the conflicts, this would" if plan["conflicts"] else "This will"
        yield f"{would} change {counted(len(plan['files']), 'file')}:"
        yield table([("", each["action"], each["path"]) for each in plan["files"]])
    elif not plan["conflicts"]:
        yield f"No file has anything to {'redo' if options.redo else 'undo'}."
    if plan["turns"]:
        yield f"The conversation loses its last {counted(plan['turns'], 'turn')}, which --redo does not bring back."
    if plan["uncertain"]:
        yield f"Uncertain changes stay in these files. To undo them, name the files: {command} PATH..."
        yield from (f"  {path}" for path in plan["uncertain"])
    if plan["leftOut"]:
        yield "These files are not in the record, and stay as they are:"
        yield from (f"  {each['path']}: {each['reason']}" for each in plan["leftOut"])
