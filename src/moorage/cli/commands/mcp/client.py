"""One server, as the `moorage mcp` commands reach it through the daemon."""

import json
from argparse import Namespace
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import partial

from moorage.cli.connect.conversation import open_conversation
from moorage.cli.settings import check_usable, read_config
from moorage.cli.ui.forms import answer_server
from moorage.cli.ui.progress import ProgressLine
from moorage.cli.ui.terminal import one_line, remark
from moorage.client.conversation import Conversation, Message
from moorage.config.keys import nearest
from moorage.domain.errors import InvalidInputError, MoorageError
from moorage.domain.settings import ServerDefinition

_LISTS = {"resourceTemplates": "resources/templates/list"}
_WIDTH = 160
_MOST_NAMED = 12


class PooledServer:
    """One configured MCP server, to which requests go by way of the daemon's pool."""

    def __init__(self, conversation: Conversation, definition: ServerDefinition) -> None:
        self.conversation, self.definition, self.name = conversation, definition, definition.name

    def listing(self, kind: str) -> list[Message]:
        found = self.request(_LISTS.get(kind, f"{kind}/list"), {}).get(kind) or []
        return [each for each in found if isinstance(each, dict)]

    def request(self, method: str, params: Message) -> Message:
        """Sends the server a request, and returns its result.

        Meanwhile it shows progress and puts the server's questions. The daemon cancels the request if this process
        ends.
        """
        conversation = self.conversation
        request = {"server": self.name, "method": method, "params": params}
        request_id = conversation.begin("moorage/mcp/request", request)
        while "method" in (message := conversation.receive()) or message.get("id") != request_id:
            match message:
                case {"id": question, "method": "mcpServer/elicitation/request", "params": asked}:
                    result = answer_server(asked, partial(conversation.is_moot, question))
                    conversation.send({"id": question, "result": result})
                case {"method": "moorage/mcp/notification", "params": {"method": kind, "params": dict(news)}}:
                    _show(kind, news)
                case {"method": "warning", "params": {"message": text}}:
                    remark(f"warning: {text}")
        if "error" in message:
            raise MoorageError(message["error"]["message"])
        if not isinstance(answer := message["result"], dict):
            raise MoorageError(f"MCP server '{self.name}' did not answer with an object. Report that to its makers.")
        return answer

    @staticmethod
    def prompt_schema(prompt: Message) -> Message:
        """Returns a prompt's arguments in the shape of a tool's input schema."""
        listed = prompt.get("arguments")
        named = [each for each in listed if isinstance(each, dict)] if isinstance(listed, list) else []
        return {
            "properties": {str(each.get("name")): {"type": "string"} for each in named},
            "required": [each.get("name") for each in named if each.get("required")],
        }


@contextmanager
def reach_server(options: Namespace) -> Iterator[PooledServer]:
    definition = find_server(options)
    waiting = ProgressLine(f"Waiting for MCP server '{definition.name}'")
    with waiting, open_conversation(options, "moorage-mcp", no_daemon=options.no_daemon) as conversation:
        yield PooledServer(conversation, definition)


def find_server(options: Namespace) -> ServerDefinition:
    """Returns the configured server that the command names. Raises MoorageError unless it can be used."""
    servers = read_config(options).servers
    if (server := servers.get(options.name)) is None:
        raise no_such_server(options.name, servers)
    check_usable(server)
    return server


def no_such_server(name: str, names: Collection[str]) -> InvalidInputError:
    return InvalidInputError(
        f"No MCP server is named '{name}'. {suggest(name, names, 'Add it with `moorage mcp add`.')}"
    )


def suggest(name: str, names: Collection[str], otherwise: str) -> str:
    """Returns advice for a name that is not among `names`: a guess, the whole list, or else `otherwise`."""
    folded = {each.casefold(): each for each in names}
    if guess := nearest(name.casefold(), frozenset(folded), 0.6):
        return f"Did you mean '{folded[guess]}'?"
    return f"The choices are: {', '.join(names)}." if 0 < len(names) <= _MOST_NAMED else otherwise


def _show(kind: str, news: Message) -> None:
    if kind == "notifications/progress":
        count = "/".join(str(news[key]) for key in ("progress", "total") if news.get(key) is not None)
        remark(one_line(f"progress: {count} {news.get('message') or ''}", _WIDTH))
    elif kind == "notifications/message":
        data = news.get("data")
        text = data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)
        remark(one_line(f"{news.get('level', 'log')}: {text}", _WIDTH))
