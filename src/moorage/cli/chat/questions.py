"""Approvals, servers' forms, and the questions of the model and of commands in a chat, one at a time.

The SDK cancels one that is answered elsewhere.
"""

import asyncio
import json
import os
import threading
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from rich.text import Text

from moorage.cli.chat.children import Children
from moorage.cli.chat.model_questions import ask_questions
from moorage.cli.chat.screen import Screen
from moorage.cli.chat.transcript import Transcript
from moorage.cli.ui.approvals import DECISIONS, WHY, WITH_REASON, choices, command_of, question
from moorage.cli.ui.forms import answer_server
from moorage.cli.ui.items import Block, diffs
from moorage.cli.ui.keyboard import forget_keys
from moorage.cli.ui.styled import Hanging, marked, note, plain
from moorage.cli.ui.terminal import one_line
from moorage.client import Approval, Decision, Decline, RpcError
from moorage.wire.jsonrpc import METHOD_NOT_FOUND

T = TypeVar("T")


class ChatQuestions:
    """The SDK's callbacks for a chat, which put each approval or form to the person in turn."""

    def __init__(self, screen: Screen) -> None:
        self._screen = screen
        self._asking = asyncio.Lock()
        self._has_moved = asyncio.Event()
        self._thread_id: str | None = None
        self._transcript: Transcript
        self._children: Children
        self._is_over = False
        self._own: asyncio.Future[str] | None = None

    @property
    def is_open(self) -> bool:
        return self._asking.locked()

    @property
    def is_own_open(self) -> bool:
        """Whether a command of the chat's waits for an answer."""
        return self._own is not None

    def follow(self, thread_id: str, transcript: Transcript, children: Children) -> None:
        """Sets the thread whose questions are asked, with its sub-agents'. They wait, to come after its history."""
        self._thread_id, self._transcript, self._children = thread_id, transcript, children
        self._has_moved.set()
        self._has_moved = asyncio.Event()

    def end(self) -> None:
        """Notes that the chat is ending, so that an open form gives the terminal back unanswered."""
        self._is_over = True
        self.dismiss()

    def dismiss(self) -> bool:
        """Leaves the question of a command unanswered, and says whether there was one."""
        return bool(self._own and self._own.cancel())

    async def confirm(self, text: str, **choices: str) -> str:
        """Asks what a command is to do. Returns the key of a choice, or nothing for a no."""

        async def choose() -> str:
            self._screen.print([Text(), marked("? ", text, "bold yellow", "bold")])
            return await self._screen.choose({"y": "yes", **choices, "n": "no"}, is_expected=True)

        return (await self._ask_own(choose)).replace("n", "")

    async def read_line(self, prompt: str) -> str:
        """Asks for a line that a command needs, which is empty if the question is dismissed."""
        return await self._ask_own(lambda: self._screen.read_line(prompt))

    async def _ask_own(self, ask: Callable[[], Awaitable[str]]) -> str:
        async with self._asking:
            if self._is_over:
                return ""
            self._own = own = asyncio.ensure_future(ask())
            try:
                await asyncio.wait([own])
            finally:
                self.dismiss()
                self._own = None
            return "" if own.cancelled() else own.result()

    async def approve(self, approval: Approval) -> Decision | Decline:
        """Shows an approval, and waits for the key that answers it."""
        return await self._while_followed(approval.thread_id, partial(self._approve, approval))

    async def serve(self, method: str, params: Mapping[str, Any]) -> Mapping[str, Any]:
        """Answers a request that is no approval. Of those, the chat takes the model's and an MCP server's questions."""
        if method == "item/tool/requestUserInput":
            return await self._while_followed(
                params["threadId"], partial(ask_questions, self._screen, params["questions"])
            )
        if method != "mcpServer/elicitation/request":
            raise RpcError(METHOD_NOT_FOUND, f"moorage chat does not handle {method[:100]}")
        return await self._while_followed(params.get("threadId"), partial(self._elicit, params))

    async def _while_followed(self, thread_id: str | None, ask: Callable[[str], Awaitable[T]]) -> T:
        """Asks while the chat is in the thread, or above it, and again if it comes back. `ask` gets a child's name."""
        while True:
            has_moved, asker = self._has_moved, None
            if self._thread_id:
                asker = "" if thread_id in (None, self._thread_id) else await self._children.named(thread_id or "")
            if asker is None or has_moved.is_set():
                await has_moved.wait()
                continue
            asking, moving = asyncio.create_task(self._in_turn(ask, asker)), asyncio.create_task(has_moved.wait())
            try:
                await asyncio.wait([asking, moving], return_when=asyncio.FIRST_COMPLETED)
                if asking.done():
                    return asking.result()
            finally:
                asking.cancel()
                moving.cancel()

    async def _in_turn(self, ask: Callable[[str], Awaitable[T]], asker: str) -> T:
        async with self._asking:
            await asyncio.sleep(0)  # for the events that came with it
            transcript = self._transcript
            try:
                return await ask(asker)
            except asyncio.CancelledError:
                if transcript is self._transcript and not (self._is_over or transcript.is_interrupting):
                    self._screen.print([note("  It was answered elsewhere, or withdrawn.")])
                raise

    async def _approve(self, approval: Approval, asker: str) -> Decision | Decline:
        self._transcript.print(_described(approval, self._transcript.cwd, asker))
        if approval.changes:
            self._transcript.shown_in_full.add(approval.item_id)
        offered = {key: one_line(text, 200) for key, text in choices(approval).items()}
        if (key := await self._screen.choose(offered)) == WITH_REASON:
            why = await self._screen.read_line(WHY)
            self._screen.print([note(f"  You answered: no. {why}".rstrip())])
            return Decline(why)
        self._screen.print([note(f"  You answered: {offered[key]}.")])
        return DECISIONS[key]

    async def _elicit(self, params: Mapping[str, Any], asker: str) -> Mapping[str, Any]:
        await self._screen.pause_in_typing()
        self._screen.print([Text(), *([note(f"For {asker}:")] if asker else [])])
        reply = None
        with suppress(OSError):
            async with self._screen.suspended():
                reply = await self._fill_in(dict(params))
        if reply is None or self._is_over or not os.isatty(0):
            return await asyncio.Future()  # leaving is no answer; closing the client cancels this
        return reply

    async def _fill_in(self, params: dict[str, Any]) -> Mapping[str, Any]:
        is_moot = threading.Event()
        form = asyncio.ensure_future(
            asyncio.to_thread(answer_server, params, lambda: is_moot.is_set() or self._is_over)
        )
        try:
            return await asyncio.shield(form)
        except asyncio.CancelledError:
            is_moot.set()
            await asyncio.wait([form], timeout=1)  # or it would take keys that are meant for the input
            forget_keys()  # half a field is no message
            raise


def _described(approval: Approval, cwd: str, asker: str) -> Block:
    """Describes an approval in full, since nobody should approve what they were shown only part of."""
    bar, asked = (
        Text("  │ ", "yellow"),
        marked("? ", ": ".join(filter(None, [asker, question(approval)])), "bold yellow", "bold"),
    )
    if approval.subject == "tool":
        return [asked, Hanging(bar, plain(json.dumps(approval.arguments, ensure_ascii=False, indent=2)), bar)]
    if approval.subject == "network":
        return [asked]
    body: Block
    if approval.subject == "command":
        body = [Hanging(bar, plain(command_of(approval).replace("\r", "\\r"), "bold"), bar)]
    else:
        body = diffs(approval.changes, cwd, None)
    return [asked, *body, *([marked("  ", approval.reason)] if approval.reason else [])]
