"""Acting on what the other nodes say."""

from __future__ import annotations

import logging
from functools import partial
from typing import TYPE_CHECKING, Any

from moorage.domain.errors import InvalidInputError, OwnedElsewhereError
from moorage.host.cluster import messages as m
from moorage.host.cluster.peers import Peers
from moorage.host.cluster.poller import OwnershipPoller
from moorage.host.cluster.statuses import Statuses
from moorage.host.host import Host
from moorage.wire.codec import decode_own

if TYPE_CHECKING:
    from moorage.host.cluster.host import ClusterHost

log = logging.getLogger(__name__)


class MessageHandler:
    """It calls Host's own methods where the cluster's would pass the matter on again."""

    def __init__(self, host: ClusterHost, peers: Peers, statuses: Statuses, survey: OwnershipPoller) -> None:
        self._host, self._peers, self._statuses, self._survey = host, peers, statuses, survey

    def greet(self) -> None:
        self._peers.send(None, m.Hello())
        self._begin_afresh(None)

    def _begin_afresh(self, node: str | None) -> None:
        """After a gap in the line to that node, or to all."""
        for each in {node} if node else self._host.known_nodes():
            self._statuses.forget(each)
        threads = self._host.shared_threads()
        self._peers.send(node, m.Statuses({each.id: each.state.status for each in threads if each.is_owner}))
        for thread in threads:
            if thread.mirror.owner and node in (None, thread.mirror.owner):
                thread.mirror.follow(thread.mirror.owner)
            for name, follower in thread.followers.items():
                if node in (None, name):
                    follower.flush_soon()  # a mirror that was unloaded meanwhile then says so again
        self._peers.repeat_calls(node)
        self._peers.survey_soon()

    def hear(self, node: str, data: bytes) -> None:
        try:
            message: m.Message = decode_own(data, m.Message)  # type: ignore[arg-type]
        except ValueError:
            log.warning("another node said what this version cannot read; upgrade this one")
            return
        match message:
            case m.Updates() if thread := self._host.shared(message.thread_id):
                thread.mirror.receive(message)
            case m.Updates():
                for entry in message.entries:
                    if isinstance(entry, m.Reply):
                        self._peers.settle(entry)
                if message.round and not message.is_last:
                    self._peers.send(node, m.Follow(message.thread_id, None))
            case m.Call():
                work = partial(self._serve, node, message)
                self._peers.serve(node, message, work, partial(self._reply, node, message.thread_id))
            case m.Follow(interest=None) if thread := self._host.closing.get(message.thread_id):
                thread.note_interest(node, None)
            case m.Follow():
                self._survey.tasks.start(self._note_interest(node, message))
            case m.Cancel():
                self._peers.cancel(node, message.call_id)
            case m.CallProgress():
                self._peers.progress(message)
            case m.Statuses():
                self._statuses.hear(node, message.statuses)
            case m.Amended():
                Host.announce(self._host, message.thread_id, message.change)
                self._peers.survey_soon()
            case m.Moved() if thread := self._host.shared(message.thread_id):
                thread.leave_to(message.heir)
                self._peers.survey_soon()
            case m.Wanted() if self._survey.take(message.thread_id, message.cwd):
                self._peers.send(node, m.Coming(message.thread_id))
            case m.Coming() if thread := self._host.shared(message.thread_id):
                thread.expect_owner()
            case m.Hello():
                self._begin_afresh(node)

    async def _note_interest(self, node: str, follow: m.Follow) -> None:
        if thread := await self._host.owned(follow.thread_id):
            thread.note_interest(node, follow.interest)
        elif follow.interest:
            self._peers.send(node, m.Updates(follow.thread_id, follow.interest.round, [], 0, is_last=True))

    async def _serve(self, node: str, call: m.Call, order: m.Request) -> Any:
        thread = await self._host.owned(call.thread_id)
        moved = OwnedElsewhereError(f"thread {call.thread_id} has moved to another node. Try again.")
        if thread is None:
            raise moved
        if isinstance(order, m.Amend):
            await Host.amend(self._host, call.thread_id, order.command)
            return None
        if isinstance(order, m.Delete):
            return await Host.delete_thread(self._host, call.thread_id, order.receipt)
        if node not in thread.followers:
            raise moved

        def on_progress(message: str) -> None:
            self._peers.send(node, m.CallProgress(call.id, message))

        try:
            return await thread.carry_out(order, on_progress if getattr(order, "wants_progress", False) else None)
        except InvalidInputError:
            if self._host.find(thread.id) is thread:
                raise
            raise moved from None

    def _reply(self, node: str, thread_id: str, reply: m.Reply) -> None:
        thread = self._host.shared(thread_id) or self._host.closing.get(thread_id)
        if thread and (follower := thread.followers.get(node)):
            follower.push(reply)
        else:
            seq = [m.Committed(thread.state.seq)] if thread else []
            self._peers.send(node, m.Updates(thread_id, 0, [*seq, reply], 0))
