"""A client as the holder of leases, when it uses servers without a thread."""

import asyncio
from collections.abc import Callable

from moorage.domain import events as e
from moorage.domain.ids import new_question_id
from moorage.fronts.appserver.parse import params as parse
from moorage.fronts.appserver.render import events as render
from moorage.host.servers.client_leases import Serve, by_asking
from moorage.host.thread.questions import ANSWER_SECONDS
from moorage.rpc.peer import Peer
from moorage.wire.jsonrpc import RpcError
from moorage.wire.mcp import JsonObject


class ClientHolder:
    """Holds a client's own leases, and passes the servers' questions and notifications on to that client."""

    def __init__(self, name: str, peer: Peer, notify: Callable[[str, JsonObject], None]) -> None:
        self._peer, self._notify = peer, notify
        self.label, self.sharing_on = f"client {name[:50]}", True

    def serving(self, server: str) -> Serve:
        return by_asking(server, self.ask)

    async def ask(self, server: str, params: JsonObject) -> e.Answer:
        question = e.Elicitation(new_question_id(), None, server, params)
        try:
            async with asyncio.timeout(ANSWER_SECONDS):
                reply = await self._peer.request(*render.elicitation("", question), question.id)
            return parse.answer(question, reply)
        except (RpcError, ValueError):
            return e.Answer("decline")
        except (ConnectionError, TimeoutError):
            return e.Answer("cancel")
        finally:
            self._notify("serverRequest/resolved", {"threadId": "", "requestId": question.id})

    def tell(self, news: e.ServerNews) -> None:
        if isinstance(news, e.ServerSaid):
            self._notify(*render.server_said(news.name, news.method, news.params))
        elif isinstance(news, e.Notice):
            self._notify("warning", {"message": news.message})
