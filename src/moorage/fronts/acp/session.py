"""One thread as one editor has it open: what the editor is shown, and its own prompts."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

from moorage.config.models import named_models
from moorage.domain import events as e
from moorage.domain.commands import ChangeSettings
from moorage.domain.errors import MoorageError, StoreError, internal_error
from moorage.domain.items import UserMessage
from moorage.fronts.acp import parse, slash
from moorage.fronts.acp.asking import Asking
from moorage.fronts.acp.prompt import Prompt
from moorage.fronts.acp.render import settings as render_settings
from moorage.fronts.acp.render import updates as render
from moorage.host.thread.thread import Thread
from moorage.host.thread.viewer import Viewer
from moorage.wire import acp as wire
from moorage.wire.codec import encode
from moorage.wire.jsonrpc import RequestId
from moorage.wire.mcp import JsonObject

if TYPE_CHECKING:
    from moorage.fronts.acp.editor import Editor

log = logging.getLogger(__name__)

REATTACH = "moorage/reattach"

_SETTLING_SECONDS = 0.1
"""Zed drops updates that come right after the reply that opens a session."""
_REFRESH_SECONDS = 0.15
_CLOSING_SECONDS = 12
_CLOSED = "The thread was closed before this prompt had ended. If it was queued, it runs when the thread is next open."


class Session:
    def __init__(self, editor: Editor, thread: Thread, *, is_loader: bool) -> None:
        self.editor, self.thread, self.is_loader = editor, thread, is_loader
        self.prompts: list[Prompt] = []
        self.is_over = False
        providers = {thread.config.defaults.provider, thread.state.settings.provider}
        models = {each: [name for name, _ in named_models(thread.config, each)] for each in providers}
        self.choices = render_settings.Choices(thread.config.defaults, models)
        self.transcript = render.UpdateRenderer(thread.state, editor.abilities, self.choices)
        self._asking = Asking(self)
        self._in_order = asyncio.Lock()
        """Editors send several settings and a prompt without waiting, and each must build on the one before."""
        self._is_heard = asyncio.Event()
        self._viewer: Viewer | None = None
        self._pump: asyncio.Task[None] | None = None
        self._refresh: asyncio.TimerHandle | None = None
        self._kept = b""

    def follow(self, after: int | None = None) -> None:
        """From now, or from where the editor stood before a restart. It sends nothing before the caller replies."""
        if self._viewer is None:
            opening = render.under_way(self.thread.state) if after is None else []
            self._start_pump(self._attach(after), opening)

    async def replay(self) -> None:
        """Sends the history, and then follows."""
        async with self._in_order:
            state, viewer = self.thread.state, self._attach(None)
            self.transcript = render.UpdateRenderer(state, self.editor.abilities, self.choices)
            for news in render.history(state):
                self._show(news)
                await self.editor.channel.drained()
                if self.is_over:
                    return
            for prompt in self.prompts:  # the viewer that was replaced may have had this yet to tell
                if prompt.turn_id in state.admissions and prompt.turn_id not in {*state.waiting, *state.turns}:
                    prompt.end("cancelled")
            if state.context_tokens:
                self.send([render.usage(state.context_tokens, self.thread.config.context_window)])
            self._start_pump(viewer, [])

    async def set_option(self, option: str, value: str) -> None:
        async with self._in_order:
            thread = self.thread
            wanted = parse.with_option(thread.state.settings, option, value, thread.config, self.choices)
            await thread.engine.submit(ChangeSettings(wanted))

    async def run(self, message: UserMessage, request_id: RequestId | None) -> JsonObject:
        """The reply to a prompt. If this is cancelled, as when the editor goes, the turn goes on."""
        prompt = Prompt(request_id)
        self.prompts.append(prompt)
        self._is_heard.set()
        try:
            try:
                await self._begin(prompt, message)
            except MoorageError as error:
                self.send([render.note(str(error))])
                prompt.end("end_turn", str(error))
            self._keep_place()
            return await prompt.reply
        finally:
            self.prompts.remove(prompt)
            self._keep_place()

    def prompt_of(self, turn_id: str | None) -> Prompt | None:
        return next((each for each in self.prompts if turn_id and each.turn_id == turn_id), None)

    def cancel(self, prompt: Prompt) -> None:
        prompt.is_cancelled = True
        if prompt.turn_id and not prompt.reply.done() and prompt.turn_id not in self.transcript.cancelled_turns:
            self.transcript.cancelled_turns.add(prompt.turn_id)
            self.editor.tasks.start(self._withdraw(prompt, prompt.turn_id))

    def cancel_all(self) -> None:
        """The last first, or it would start when the one before it ends."""
        for prompt in reversed(self.prompts):
            self.cancel(prompt)

    async def close(self) -> None:
        self.cancel_all()
        if self.prompts:
            await asyncio.wait([each.reply for each in self.prompts], timeout=_CLOSING_SECONDS)
        self.leave()

    def leave(self) -> None:
        """Ends no turn and answers no question."""
        self.is_over = True
        self._detach()
        for prompt in self.prompts:
            if not (prompt.reply.done() or prompt.is_cancelled):
                self.send([render.note(_CLOSED)])
            prompt.end("end_turn", _CLOSED)

    def send(self, updates: Iterable[JsonObject]) -> None:
        for update in updates:
            self.editor.peer.notify("session/update", {"sessionId": self.thread.id, "update": update})

    def warn(self, message: str) -> None:
        self.send([self.transcript.notice(message)])

    async def _begin(self, prompt: Prompt, message: UserMessage) -> None:
        for warning in self.editor.unheard(self.thread.config.warnings):
            self.warn(warning)
        self._asking.put_again()
        self.transcript.own_messages.add(message.id)
        if found := slash.find(message):
            await found(self, prompt)
        else:
            async with self._in_order:
                is_busy = (active := self.thread.state.active) and not self.prompt_of(active.id)
                prompt.turn_id = await self.thread.admit(message.id, message)
            if is_busy:
                self.warn("Another client's turn is running. This prompt waits for it.")
        if prompt.is_cancelled:
            self.cancel(prompt)

    async def _withdraw(self, prompt: Prompt, turn_id: str) -> None:
        try:
            await self.thread.withdraw(turn_id)
        except MoorageError:  # the log cannot be written, which must not keep a turn running
            self.thread.engine.abandon(turn_id)
            prompt.end("cancelled")

    def _attach(self, after: int | None) -> Viewer:
        viewer = self.thread.attach(after)  # first, so that the thread's servers are never without a viewer
        self._detach()
        self._viewer = viewer
        return viewer

    def _detach(self) -> None:
        for running in (self._pump, self._refresh):
            if running:
                running.cancel()
        self._asking.close()
        if self._viewer:
            self.thread.detach(self._viewer)
        self._viewer = self._pump = self._refresh = None

    def _start_pump(self, viewer: Viewer, opening: list[render.Happening]) -> None:
        self._is_heard = asyncio.Event()
        self._keep_place()
        self._pump = self.editor.tasks.start(self._carry(viewer, opening, list(self.thread.state.questions.values())))

    async def _carry(self, viewer: Viewer, opening: list[render.Happening], questions: list[e.Question]) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(0 if self.prompts else _SETTLING_SECONDS):
                await self._is_heard.wait()
        self.send([slash.LISTING, *self.transcript.retitled()])
        try:
            await self._show_batch([*opening, *map(e.QuestionAsked, questions)])
            async for batch in viewer:
                await self._show_batch(each.event if isinstance(each, e.Record) else each for each in batch)
        except StoreError as error:
            self.send([render.note(str(error))])
        except Exception as error:  # or the editor's prompts would never end
            log.exception("a thread could not be shown to an editor")
            self.send([render.note(internal_error(error))])
        self.leave()

    async def _show_batch(self, batch: Iterable[render.Happening]) -> None:
        for news in batch:
            self._show(news)
        self._keep_place()
        self._plan_refresh()
        await self.editor.channel.drained()

    def _show(self, news: render.Happening) -> None:
        self.send(self.transcript.updates(news))
        match news:
            case e.QuestionAsked():
                self._asking.put(news.question)
            case e.QuestionResolved():
                self._asking.withdraw(news.question_id)
            case e.InputWithdrawn() if prompt := self.prompt_of(news.admission_id):
                self.transcript.cancelled_turns.discard(news.admission_id)
                prompt.end("cancelled")
            case e.CutOff() | e.KeyRefused() | e.TurnEnded() | e.UsageReported() | e.LogLost():
                if prompt := self.prompt_of(news.turn_id):
                    prompt.follow(news)

    def _plan_refresh(self) -> None:
        if self._refresh is None and self.transcript.is_behind:
            self._refresh = asyncio.get_running_loop().call_later(_REFRESH_SECONDS, self._send_refresh)

    def _send_refresh(self) -> None:
        self._refresh = None
        self.send(self.transcript.caught_up())

    def _keep_place(self) -> None:
        if self._viewer:
            place = wire.Place(
                session_id=self.thread.id,
                cwd=self.thread.state.settings.cwd,
                after=self._viewer.cursor,
                is_loader=self.is_loader,
                is_prompting=bool(self.prompts),
                open_requests=self._asking.request_ids,
            )
            if (frame := encode({"method": REATTACH, "params": place})) != self._kept:
                self.editor.channel.keep(self.thread.id, frame)
                self._kept = frame
