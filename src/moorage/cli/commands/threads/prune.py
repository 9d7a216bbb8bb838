"""`moorage threads prune`: deleting old threads, and giving their room back."""

import asyncio
import json
import os
import sys
from argparse import Namespace
from collections.abc import Mapping
from typing import Any

from moorage.cli.connect.threads import age, error_text, open_app_server, short_id
from moorage.cli.ui.keyboard import choose, forget_keys, is_attended
from moorage.cli.ui.progress import ProgressLine
from moorage.cli.ui.terminal import counted, one_line, remark, table
from moorage.client import ClientError
from moorage.domain.errors import InvalidInputError, MoorageError
from moorage.files.disk import in_units

Json = Mapping[str, Any]

_REWRITING = (
    "An older moorage made this store, so it is rewritten once. That needs room for a copy of the {} that stay, "
    "and other clients' changes wait until it is done."
)
_POSTGRES = (
    "Postgres keeps the freed room for new threads, and gives the disk only what is at the end of its tables. "
    "VACUUM FULL gives back the rest, but stop every node first, since it locks the tables."
)


class _Outcome:
    """What has come of a plan so far."""

    def __init__(self, plan: Json) -> None:
        self.deleted: list[Json] = []
        self.skipped: list[Json] = []
        self.size_on_disk: int = plan["sizeOnDisk"]
        self.error: str | None = None


def prune(options: Namespace) -> int:
    if options.worktrees:
        return asyncio.run(_remove_strays(options))
    if options.older_than is None and options.max_size is None:
        raise InvalidInputError("Say what to prune: give an age such as --older-than 30d, or --max-size 2G.")
    if options.here or options.archived:
        raise InvalidInputError("prune goes through all threads, so leave out --here and --archived.")
    with ProgressLine("Measuring the threads"):
        plan = asyncio.run(_plan(options))
    must_ask = bool(plan["threads"]) and not (options.yes or options.dry_run)
    if must_ask or not options.json:
        is_asking = must_ask and is_attended()
        print(_described(plan, options), file=sys.stderr if is_asking or options.json else sys.stdout, flush=True)
    if must_ask:
        if not is_attended():
            raise InvalidInputError("There is no terminal to ask on, so nothing was deleted. Add --yes.")
        forget_keys()
        if choose({"y": "delete for good", "n": "keep"}, lambda: False) != "y":
            remark("Nothing was deleted.")
            return 1
    outcome = _Outcome(plan)
    if not options.dry_run:
        try:
            with ProgressLine("Deleting threads") as progress:
                asyncio.run(_carry_out(plan, outcome, options, progress))
        except KeyboardInterrupt:
            remark(f"Stopped after {counted(len(outcome.deleted), 'thread')}. The same command goes on from there.")
            raise
    print(json.dumps(_as_json(plan, outcome, options), indent=2) if options.json else _result(plan, outcome, options))
    if outcome.error:
        raise MoorageError(outcome.error)
    return 0


async def _remove_strays(options: Namespace) -> int:
    """Removes the worktrees that no thread uses. That loses no work, so nobody is asked."""
    if options.older_than is not None or options.max_size is not None or options.json:
        raise InvalidInputError("--worktrees deletes no thread, so give it no other option than --dry-run.")
    async with open_app_server(options) as server:
        paths = [each["path"] for each in (await server.request("moorage/worktree/strays"))["worktrees"]]
        for path in paths:
            print(one_line(path, 4000))
            if not options.dry_run:
                reply = await server.request("moorage/worktree/release", {"path": path})
                print(f"  {one_line(reply['worktreeNote'], 4000)}")
    if not paths:
        print("There is no worktree without a thread.")
    return int(not options.dry_run and any(map(os.path.exists, paths)))


async def _plan(options: Namespace) -> Any:
    async with open_app_server(options) as server:
        limits = {"olderThanMs": options.older_than, "maxSize": options.max_size}
        return await server.request("moorage/prune/plan", limits)


async def _carry_out(plan: Json, outcome: _Outcome, options: Namespace, progress: ProgressLine) -> None:
    async with open_app_server(options) as server:
        try:
            for done, thread in enumerate(plan["threads"]):
                progress.update(done=done, total=len(plan["threads"]))
                planned = {"threadId": thread["id"], "epoch": thread["epoch"]}
                reply = await server.request("moorage/prune/delete", planned)
                (outcome.deleted if reply["deleted"] else outcome.skipped).append(thread)
                if note := reply.get("worktreeNote"):
                    remark(f"{short_id(thread['id'])}: {one_line(note, 4000)}")
            progress.update("Giving the room back")
            outcome.size_on_disk = (await server.request("moorage/prune/reclaim"))["sizeOnDisk"]
        except ClientError as error:
            outcome.error = error_text(error)


def _described(plan: Json, options: Namespace) -> str:
    threads, left = plan["threads"], plan["size"] - plan["frees"]
    sizes = f"about {in_units(plan['frees'])} of the {in_units(plan['size'])} that threads and their saved outputs take"
    if threads:
        lines = [table([("ID", "STATE", "UPDATED", "SIZE", "TITLE"), *map(_cells, threads)])]
        lines.append(f"Deleting {counted(len(threads), 'thread')} frees {sizes}.")
    else:
        lines = [f"There is no thread to delete. Giving back unused room frees {sizes}."]
    if count := plan["inUse"]:
        lines.append(f"{counted(count, 'thread is', 'threads are')} kept for being loaded, or for having work to do.")
    if options.max_size is not None and left > options.max_size:
        lines.append(f"That leaves about {in_units(left)}, which is still over --max-size.")
    if plan["shrinks"] == "by_rewriting":
        lines.append(_REWRITING.format(in_units(left)))
    return "\n".join(lines + [_POSTGRES] * (plan["shrinks"] == "not_surely"))


def _cells(thread: Json) -> tuple[str, ...]:
    state, title = "archived" if thread["isArchived"] else "idle", one_line(thread["title"], 36) or "(empty)"
    return short_id(thread["id"]), state, age(thread["updatedAt"]), in_units(thread["size"]), title


def _result(plan: Json, outcome: _Outcome, options: Namespace) -> str:
    if options.dry_run:
        return "This was a dry run, so nothing was deleted."
    lines = [f"Skipped {short_id(each['id'])}: it was used or deleted meanwhile." for each in outcome.skipped]
    before, now = in_units(plan["sizeOnDisk"]), in_units(outcome.size_on_disk)
    sizes = "" if outcome.error else f" The store and the saved outputs took {before} on disk, and now take {now}."
    lines.append(f"Deleted {counted(len(outcome.deleted), 'thread')}.{sizes}")
    is_measured = options.max_size is not None and not outcome.error and plan["shrinks"] != "not_surely"
    if is_measured and plan["size"] - plan["frees"] <= options.max_size < outcome.size_on_disk:
        lines.append("That is still over --max-size. Run the command again to delete more.")
    return "\n".join(lines)


def _as_json(plan: Json, outcome: _Outcome, options: Namespace) -> Json:
    names = {"id": "id", "title": "title", "cwd": "cwd", "updated_at": "updatedAt", "archived": "isArchived"}
    return {
        "dry_run": options.dry_run,
        "threads": [{name: it[key] for name, key in names.items()} | {"bytes": it["size"]} for it in plan["threads"]],
        "in_use": plan["inUse"],
        "bytes_to_free": plan["frees"],
        "deleted": [each["id"] for each in outcome.deleted],
        "skipped": [each["id"] for each in outcome.skipped],
        "bytes_before": plan["sizeOnDisk"],
        "bytes_after": None if options.dry_run or outcome.error else outcome.size_on_disk,
        "error": outcome.error,
    }
