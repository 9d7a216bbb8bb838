"""Acting on the messages of other nodes."""

import logging
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from moorage.domain.commands import Archive, Rename
from moorage.domain.errors import InvalidInputError, OwnedElsewhereError
from moorage.domain.events import Mutated
from moorage.host.cluster import messages as m
from moorage.host.cluster.peers import Peers
from moorage.host.cluster.poller import OwnershipPoller
from moorage.host.cluster.registry import ClusterRegistry
from moorage.host.news import ThreadAmended
from moorage.wire.codec import decode_own

log = logging.getLogger(__name__)

_END_OF_LOG = 2**31 - 1
"""Has a mirror read all that there is, where this node no longer knows how far the log goes."""


class MessageHandler:
    """Passes each message from the bus to the role, mirror or call that it is for."""

    def __init__(
        self,
        registry: ClusterRegistry,
        peers: Peers,
        poller: OwnershipPoller,
        amend: Callable[[str, Rename | Archive], Awaitable[object]],
        delete: Callable[[str, Mutated | None], Awaitable[object]],
    ) -> None:
        """`amend` and `delete` act on a thread that this node owns."""
        self._registry, self._peers, self._poller = registry, peers, poller
        self._amend, self._delete = amend, delete

    def greet(self) -> None:
        """Tells the other nodes that this one has connected, and may have missed messages."""
        self._peers.send(None, m.Hello())
        self._begin_afresh(None)

    def hear(self, node: str, data: bytes) -> None:
        try:
            message: m.Message = decode_own(data, m.Message)  # type: ignore[arg-type]
        except ValueError:
            log.warning("another node said what this version cannot read; upgrade this one")
            return
        match message:
            case m.Updates() if role := self._registry.role(message.thread_id):
                role.mirror.receive(message)
            case m.Updates():
                for entry in message.entries:
                    if isinstance(entry, m.Reply):
                        self._peers.settle(entry)
                if message.round and not message.is_last:
                    self._peers.send(node, m.Follow(message.thread_id, None))
            case m.Call():
                work = partial(self._serve, node, message)
                self._peers.serve(node, message, work, partial(self._reply, node, message.thread_id))
            case m.Follow(interest=None) if role := self._registry.closing.get(message.thread_id):
                role.note_interest(node, None)
            case m.Follow():
                self._poller.tasks.start(self._note_interest(node, message))
            case m.Cancel():
                self._peers.cancel(node, message.call_id)
            case m.CallProgress():
                self._peers.progress(message)
            case m.Statuses():
                self._registry.watching.hear(node, message, self._registry.statuses.elsewhere)
                self._registry.statuses.hear(node, message.statuses)
            case m.Amended():
                self._registry.news.publish(ThreadAmended(message.thread_id, message.change))
                self._peers.poll_soon()
            case m.Moved() if role := self._registry.role(message.thread_id):
                role.leave_to(message.heir)
                self._peers.poll_soon()
            case m.Wanted() if self._poller.take(message.thread_id, message.cwd):
                self._peers.send(node, m.Coming(message.thread_id))
            case m.Coming() if role := self._registry.role(message.thread_id):
                role.expect_owner()
            case m.Hello():
                self._begin_afresh(node)

    def _begin_afresh(self, node: str | None) -> None:
        """Makes up for a gap in the messages to and from that node, or with None, all nodes."""
        for each in {node} if node else self._registry.known_nodes():
            self._registry.statuses.forget(each)
        roles = self._registry.roles()
        statuses = {role.thread.id: role.thread.state.status for role in roles if role.is_owner}
        self._peers.send(node, m.Statuses(statuses, watched=self._registry.watching.told))
        for role in roles:
            if role.mirror.owner and node in (None, role.mirror.owner):
                role.mirror.follow(role.mirror.owner)
            for name, follower in role.followers.items():
                if node in (None, name):
                    follower.flush_soon()  # a mirror that was unloaded meanwhile then says so again
        self._peers.repeat_calls(node)
        self._peers.poll_soon()

    async def _note_interest(self, node: str, follow: m.Follow) -> None:
        if role := await self._registry.owned(follow.thread_id):
            role.note_interest(node, follow.interest)
        elif follow.interest:
            self._peers.send(node, m.Updates(follow.thread_id, follow.interest.round, [], 0, is_last=True))

    async def _serve(self, node: str, call: m.Call, request: m.Request) -> Any:
        role = await self._registry.owned(call.thread_id)
        moved = OwnedElsewhereError(f"thread {call.thread_id} has moved to another node. Try again.")
        if role is None:
            raise moved
        if isinstance(request, m.Amend):
            await self._amend(call.thread_id, request.command)
            return None
        if isinstance(request, m.Delete):
            await self._delete(call.thread_id, request.receipt)
            return None
        if node not in role.followers:
            raise moved

        def on_progress(message: str) -> None:
            self._peers.send(node, m.CallProgress(call.id, message))

        try:
            return await role.carry_out(request, on_progress if getattr(request, "wants_progress", False) else None)
        except InvalidInputError:
            if self._registry.role(call.thread_id) is role:
                raise
            raise moved from None

    def _reply(self, node: str, thread_id: str, reply: m.Reply) -> None:
        """Sends a reply among the thread's updates, so that it arrives with the state that it speaks of."""
        role = self._registry.role(thread_id) or self._registry.closing.get(thread_id)
        if role and (follower := role.followers.get(node)):
            follower.push(reply)
        else:
            committed = m.Committed(role.thread.state.seq if role else _END_OF_LOG)
            self._peers.send(node, m.Updates(thread_id, 0, [committed, reply], 0))
