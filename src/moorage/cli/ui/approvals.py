"""Putting an approval, or a server's question, to the person at the terminal."""

import json
import shlex
from collections.abc import Callable, Mapping
from typing import Any

from moorage.cli.ui.forms import answer_server
from moorage.cli.ui.keyboard import choose, forget_keys, is_attended
from moorage.cli.ui.terminal import remark, with_returns_shown
from moorage.client.conversation import Message

_COMMAND = "item/commandExecution/requestApproval"
_PATCH = "item/fileChange/requestApproval"
_SIGNS = {"add": "+", "delete": "-", "update": ""}


def answer(method: str, params: Message, items: dict[str, Message], is_moot: Callable[[], bool]) -> Message:
    """The reply to a request of the daemon's. What cannot be asked is declined."""
    is_tool = _is_tool(params)
    if method not in (_COMMAND, _PATCH) and not is_tool:
        return answer_server(params, is_moot)
    prefix = params.get("proposedExecpolicyAmendment")
    if is_attended():
        remark(with_returns_shown(_describe(method, params, items)))
        forget_keys()
        choice = choose(choices(params), is_moot)
    else:
        advice = "its approval mode" if is_tool else "--sandbox, or approval_policy"
        reason = f" {params['reason']}" if params.get("reason") else ""
        remark(f"warning: That needs approval, and with no terminal to ask on it was declined.{reason} See {advice}.")
        choice = "n"
    if is_tool:
        persist = {"t": "session", "a": "always"}.get(choice)
        action = {"n": "decline", "c": "cancel"}.get(choice, "accept")
        return {"action": action, "content": {}, "_meta": {"persist": persist}}
    amendment = {"acceptWithExecpolicyAmendment": {"execpolicy_amendment": prefix}}
    return {"decision": {"y": "accept", "t": "acceptForSession", "a": amendment, "n": "decline", "c": "cancel"}[choice]}


def _describe(method: str, params: Message, items: dict[str, Message]) -> str:
    """In full: nobody should approve what they were shown only part of."""
    if method == _COMMAND:
        lines = [f"Run this in {params['cwd']}?", f"  {params['command']}"]
    elif method == _PATCH:
        lines = ["Make these changes?"]
        for change in items[params["itemId"]]["changes"]:
            kind, moved_to = change["kind"]["type"], change["kind"].get("move_path")
            lines.append(f"{kind} {change['path']}" + (f", moving it to {moved_to}" if moved_to else ""))
            lines += [f"  {_SIGNS[kind]}{line}" for line in change["diff"].removesuffix("\n").split("\n")]
    else:
        lines = [params["message"], f"  {json.dumps(params['_meta']['tool_params'], ensure_ascii=False)}"]
    return "\n".join([*lines, *filter(None, [params.get("reason")])])


def choices(params: Mapping[str, Any]) -> dict[str, str]:
    """The keys that answer an approval, with what each means."""
    prefix = params.get("proposedExecpolicyAmendment")
    always = "this tool" if _is_tool(params) else f"`{shlex.join(prefix)}`" if prefix else None
    lasting = {"a": f"always allow {always} here"} if always else {}
    return {"y": "yes", "n": "no", "t": "yes for this thread", **lasting, "c": "cancel the turn"}


def _is_tool(params: Mapping[str, Any]) -> bool:
    return (params.get("_meta") or {}).get("codex_approval_kind") == "mcp_tool_call"
