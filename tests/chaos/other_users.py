"""Users of the MCP server, ACP and the hub."""

import json

from chaos.links import GoneError, Link, RefusedError
from chaos.user import CLIENT, JSON_RPC, User
from chaos.work import TOOLS, Chat

_MCP_EVENTS = {"exec_command_begin": "item_started", "mcp_tool_call_begin": "item_started"}
_MCP_EVENTS |= {"exec_command_end": "item_completed", "mcp_tool_call_end": "item_completed"}


class McpClient(User):
    def greet(self):
        self.link.call("initialize", protocolVersion="2025-11-25", capabilities={"elicitation": {}}, clientInfo=CLIENT)
        self.link.send(method="notifications/initialized")

    def hear(self, link, message, text):
        """It makes one call at a time, so all that comes is for its present chat."""
        is_question = message.get("method") == "elicitation/create"
        self.evidence.hear(self.chat.nonce, "a question" if is_question else "a reply", text)
        if is_question:
            link.send(id=message["id"], result={"action": "accept", "content": {"chat": self.chat.nonce}})

    def call_tool(self, name, arguments):
        self.link.forget()
        result = self.link.call("tools/call", name=name, arguments=arguments)
        if result.get("isError"):
            raise RefusedError(json.dumps(result))
        return result


class McpServer(McpClient):
    front = "mcp-server"

    def connect(self, site):
        self.refused()
        return Link.to_process(site.start("mcp-server"), self.hear, JSON_RPC)

    def hear(self, link, message, text):
        super().hear(link, message, text)
        if message.get("method") == "codex/event":
            params = message["params"]
            thread, event = params["_meta"]["threadId"], params["msg"]
            if event["type"] == "task_started":
                self.opened(thread)
                self.acknowledged(self._input)
                self.saw(thread, "turn_started", params["id"])
            elif kind := _MCP_EVENTS.get(event["type"]):
                self.saw(thread, kind, event["call_id"])

    def converse(self, site):
        self._input, prompt = self.chat.prompt()
        if thread := self.chat.thread:
            result = self.call_tool("codex-reply", {"prompt": prompt, "threadId": thread})
        else:
            config = {"model": "scripted", "model_provider": self.provider()}
            result = self.call_tool("codex", {"prompt": prompt, "config": config})
        self.saw(result["structuredContent"]["threadId"], "said", result["structuredContent"]["content"])


class Hub(McpClient):
    front = "hub"

    def connect(self, site):
        self.chat = Chat(self.random)
        self.chat.inputs_left *= 4
        return Link.to_process(site.start("hub"), self.hear, JSON_RPC)

    def next_chat(self):
        """A server's state belongs to the connection."""
        raise GoneError

    def refused(self):
        """It has no thread."""

    def converse(self, site):
        nonce = f"{self.chat.next_input()}.c1"
        self.call_tool("__".join(self.random.choice(TOOLS)), self.chat.arguments(nonce))
        self.evidence.hub_results.append(nonce)


class Acp(User):
    front = "acp"
    editors_servers = ()

    def connect(self, site):
        options = ["-c", f"model_provider={self.provider()}", "-m", "scripted"]
        return Link.to_process(site.start("acp", *options), self.hear, JSON_RPC)

    def greet(self):
        self._open = None
        self.link.call("initialize", protocolVersion=1, clientCapabilities={"elicitation": {"form": {}}})

    def hear(self, link, message, text):
        params = message.get("params", {})
        thread = params.get("sessionId")
        self.heard(thread, "a question" if "id" in message else "an event", text)
        match message.get("method"), params.get("update"):
            case "session/request_permission", _:
                link.send(id=message["id"], result={"outcome": {"outcome": "selected", "optionId": "accept"}})
            case "elicitation/create", _:
                link.send(id=message["id"], result={"action": "accept", "content": self.form(thread)})
            case "session/update", {"sessionUpdate": "tool_call_update", "status": "completed", "toolCallId": call}:
                self.saw(thread, "item_completed", call)

    def next_chat(self):
        thread = self._open
        super().next_chat()
        if thread:
            self.link.call("session/close", sessionId=thread)

    def refused(self):
        super().refused()
        self._open = None

    def converse(self, site):
        link, chat, place = self.link, self.chat, {"cwd": str(site.workspace), "mcpServers": self.editors_servers}
        link.forget()
        if chat.thread is None:
            self.opened(link.call("session/new", **place)["sessionId"])
        elif self._open != chat.thread:
            self.look_anew()
            link.call("session/resume", sessionId=chat.thread, **place)
        self._open, (nonce, prompt) = chat.thread, chat.prompt()
        result = link.call("session/prompt", sessionId=chat.thread, prompt=[{"type": "text", "text": prompt}])
        if error := result.get("_meta", {}).get("moorage/error"):
            raise RefusedError(error)
        self.acknowledged(nonce)
