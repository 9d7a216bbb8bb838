"""Which thread `moorage exec` works in, and with which settings."""

import os
import re
from argparse import Namespace
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from moorage.cli.args.thread_options import with_added_roots
from moorage.client.conversation import Conversation, Message
from moorage.domain.errors import InvalidInputError

_LOOKS_LIKE_ID = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}[0-9a-f-]*", re.IGNORECASE)
_SHORT_ID = re.compile(r"[0-9a-f]{8}", re.IGNORECASE)
_PAGE = 100
_POLICY_FIELDS = {
    "writable_roots": "writableRoots",
    "network_access": "networkAccess",
    "exclude_slash_tmp": "excludeSlashTmp",
    "exclude_tmpdir_env_var": "excludeTmpdirEnvVar",
}


class ThreadChoice(NamedTuple):
    """Which thread to open, and with which request."""

    method: str
    thread_id: str | None
    words: list[str]
    """The words that are left for the prompt."""
    warning: str | None = None


def names_a_thread(options: Namespace) -> bool:
    """Says whether the first words may be `resume` or `fork` and a thread, and not the start of a prompt."""
    words = options.prompt
    if (options.last or options.all) and words[:1] != ["resume"]:
        raise InvalidInputError("--last and --all go with resume. Run moorage exec resume --last PROMPT.")
    return options.last or options.all or (words[:1] in (["resume"], ["fork"]) and len(words) > 1)


def choose_thread(conversation: Conversation, options: Namespace) -> ThreadChoice:
    """Finds the thread that `resume` or `fork` names. If there is none, it chooses a new thread with a warning."""
    verb, *words = options.prompt
    if words and _LOOKS_LIKE_ID.fullmatch(words[0]):
        return ThreadChoice(f"thread/{verb}", words[0], words[1:])
    if options.last:
        found = _latest(conversation, {} if options.all else {"cwd": os.getcwd()})
        if found is None:
            return ThreadChoice(
                "thread/start", None, words, "There is no thread to resume here, so a new one was started."
            )
        return ThreadChoice("thread/resume", found, words)
    if words and (found := _named(conversation, words[0])):
        return ThreadChoice(f"thread/{verb}", found, words[1:])
    if words and _SHORT_ID.fullmatch(words[0]):
        raise InvalidInputError(f"No thread has the id {words[0]}. `moorage threads` lists them.")
    if options.all:
        raise InvalidInputError("No thread has that name. Give an id, a name or --last.")
    warning = f"No thread is named {words[0][:80]!r}, so `{verb}` was taken as the prompt's first word."
    return ThreadChoice("thread/start", None, options.prompt, warning)


def open_thread(conversation: Conversation, choice: ThreadChoice, options: Namespace) -> tuple[Message, Message]:
    """Starts, resumes or forks the thread. Returns the reply, and the sandbox policy for the turn."""
    params: Message = {"ephemeral": True} if options.ephemeral else {}
    params |= {} if options.worktree is None else {"worktree": options.worktree}
    if choice.thread_id is None:
        opened = conversation.call("thread/start", params, patience=None)
        return opened, with_added_roots(opened["sandbox"], options)
    from moorage.cli.settings import named_settings, read_config  # slow to import, and a plain run needs none of it

    # A stored thread keeps its settings, but for those that this command names. Null takes the configured value.
    config = read_config(options)
    named = named_settings(config, options.profile)
    params |= {"threadId": choice.thread_id, "excludeTurns": True, "config": dict.fromkeys(named)}
    params |= {"cwd": os.getcwd()} if options.cd else {}
    # Only a fork can carry on from a stored thread and leave it as it is.
    opened = conversation.call("thread/fork" if options.ephemeral else choice.method, params, patience=None)
    policy, writing = opened["sandbox"], config.sandbox("workspace-write")
    if policy["type"] == "workspaceWrite":
        fields = (key for key in _POLICY_FIELDS if key in named.get("sandbox_workspace_write", ()))
        policy = policy | {_POLICY_FIELDS[key]: getattr(writing, key) for key in fields}
    return opened, with_added_roots(policy, options)


def _latest(conversation: Conversation, filters: Message) -> str | None:
    return next((each["id"] for each in _listed(conversation, filters | {"limit": 1})), None)


def _named(conversation: Conversation, given: str) -> str | None:
    """Finds a thread by what `moorage threads` prints: its short id, its name, or its worktree. The latest one wins."""
    if not (wanted := " ".join(given.split())):
        return None
    folded, known = wanted.casefold(), [*_listed(conversation, {"idOrName": wanted})]
    found = [each for each in known if each.get("name") == wanted]
    if _SHORT_ID.fullmatch(wanted):  # an archived one too, whose refusal says how to bring it back
        known_ids = [*known, *_listed(conversation, {"idOrName": wanted, "archived": True})]
        found += [each for each in known_ids if each["id"].endswith(folded)]
    found += [each for each in known if (each.get("name") or "").casefold() == folded]
    if not found:
        recent = islice(_listed(conversation, {}), _PAGE)
        found = [each for each in recent if (own := each.get("worktree")) and wanted in (own["name"], own["branch"])]
    return str(found[0]["id"]) if found else None


def _listed(conversation: Conversation, filters: Message) -> Iterator[Message]:
    query = {"sortKey": "updated_at", "limit": _PAGE} | filters
    while True:
        page = conversation.call("thread/list", query)
        yield from page["data"]
        if not page["nextCursor"]:
            return
        query["cursor"] = page["nextCursor"]
