"""Which thread `moorage exec` works in, and with which settings."""

import os
import re
from argparse import Namespace
from typing import NamedTuple

from moorage.cli.args.thread_options import with_added_roots
from moorage.client.conversation import Conversation, Message
from moorage.domain.errors import InvalidInputError

_LOOKS_LIKE_ID = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}[0-9a-f-]*", re.IGNORECASE)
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
    if words and (found := _latest(conversation, {"searchTerm": words[0], "onlyTitles": True}, name=words[0])):
        return ThreadChoice(f"thread/{verb}", found, words[1:])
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


def _latest(conversation: Conversation, filters: Message, name: str | None = None) -> str | None:
    query = filters | {"sortKey": "updated_at", "limit": 100 if name else 1}
    while True:
        page = conversation.call("thread/list", query)
        found = next((thread["id"] for thread in page["data"] if name in (None, thread.get("name"))), None)
        if found or not page["nextCursor"]:
            return found
        query["cursor"] = page["nextCursor"]
