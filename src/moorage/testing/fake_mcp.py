"""The fake MCP server's program. `fake_server` describes its options. It shares no code with the pool that it tests."""

import json
import os
import queue
import signal
import sys
import threading
import time
from itertools import count
from typing import Any

VARIABLE = "FAKE_MCP_OPTIONS"

_STATELESS = "2026-07-28"
_PREFIX = "io.modelcontextprotocol/"
_LONGEST_LIFE = 120
_TOOLS = {
    "read": (True, "Reports the pid, counter, directory, arguments and _meta; with `env`, the environment too."),
    "write": (False, "Adds one to the counter."),
    "wait": (True, "Waits for the file `path`, first reporting `progress` if that is given."),
    "ask": (False, "Asks the user `question`, after waiting for the file `path` if that is given."),
    "ask_quietly": (True, "The same, but marked read-only."),
    "reply": (True, "Replies with `before`, then `size` times x, then `after`, as the JSON of its result."),
    "unlock": (False, "Adds the tool `unlocked`, and says that the list has changed."),
    "exit": (True, "Writes `stderr` and exits with 3, without answering."),
}
_RESOURCE_TOOLS = {
    "touch": "Reports `uri` as updated to those who subscribed. One that is new joins the list, which is announced.",
    "log": "Logs `data` at `level`.",
    "roots": "Asks for the client's roots, or else sends it `request`.",
}

Json = dict[str, Any]


class Refusal(Exception):
    """A JSON-RPC error, raised to answer a request with it."""

    def __init__(self, code: int, message: str, data: Json | None = None) -> None:
        self.error = {"code": code, "message": message, **({"data": data} if data else {})}


class FakeServer:
    """An MCP server on stdio, which behaves or misbehaves as its options say."""

    def __init__(self, options: Json) -> None:
        self.options = options
        self.tools = [_tool(name, *facts) for name, facts in _TOOLS.items()] + options["extra_tools"]
        self.tools += [_tool(name, True, text) for name, text in _RESOURCE_TOOLS.items() if options["resources"]]
        self.notes = ["fake://note"]
        self.subscribed: set[str] = set()
        self.streams: dict[Any, Json] = {}
        self.is_stateless: bool | None = None
        self.counter = 0
        self.greeting_answer: Json | None = None
        self._output = threading.Lock()
        self._ids = count(1)
        self._answers: dict[str, queue.Queue[Json]] = {}

    def serve(self) -> None:
        _wait_for(self.options["wait_for"])
        for line in sys.stdin.buffer:
            message = json.loads(line)
            if self.options["log"]:
                with open(self.options["log"], "a") as log:
                    log.write(json.dumps({"pid": os.getpid(), **message}) + "\n")
            if message.get("method") in ("tools/call", "tools/list"):
                threading.Thread(target=self.receive, args=(message,), daemon=True).start()
            else:
                self.receive(message)

    def receive(self, message: Json) -> None:
        method, params = message.get("method"), message.get("params") or {}
        if method is None:
            self._answers[message["id"]].put(message)
        elif method == "subscriptions/listen" and self.options["resources"]:
            self.streams[message["id"]] = params["notifications"]
            self._report("notifications/subscriptions/acknowledged", message["id"], **params | {"_meta": None})
        elif method == "notifications/cancelled":
            self.streams.pop(params["requestId"], None)
        elif "id" in message:
            self._answer(message)

    def _answer(self, request: Json) -> None:
        try:
            result = self._result(request["method"], request.get("params") or {})
        except Refusal as refusal:
            self._send(id=request["id"], error=refusal.error)
            return
        if isinstance(result, str):
            self._write(f'{{"result":{result},"jsonrpc":"2.0","id":{json.dumps(request["id"])}}}')
        elif result is not None:
            self._send(id=request["id"], result={"resultType": "complete", **result} if self.is_stateless else result)

    def _result(self, method: str, params: Json) -> Json | str | None:
        if method == "server/discover":
            return self._discover()
        if method == "initialize":
            return self._initialize(params["protocolVersion"])
        if self.is_stateless is None:
            raise Refusal(-32600, "there was no handshake")
        if self.is_stateless != (_PREFIX + "protocolVersion" in params.get("_meta", {})):
            raise Refusal(-32602, "_meta does not fit this era")
        if method == "tools/list":
            if self.options["asks_at_start"] and self.greeting_answer is None:
                self.greeting_answer = self._ask(_question("Who are you?"))
            return self._page(params.get("cursor"))
        if method == "tools/call":
            return self._call(params["name"], params.get("arguments", {}), params)
        if self.options["resources"] and method.startswith(("resources/", "prompts/", "completion/", "logging/")):
            return self._other(method, params)
        if method.startswith("codex/connection/") and self.options["leases"]:
            return {}
        raise Refusal(-32601, "Method not found")

    def _discover(self) -> Json | None:
        if _STATELESS in self.options["versions"] and self.is_stateless is not False:
            self.is_stateless = True
            return {"supportedVersions": [_STATELESS], **self._about(), "_meta": {_PREFIX + "serverInfo": self._info()}}
        probe = self.options["probe"]
        if probe == "exit":
            os._exit(1)
        if probe in ("unknown", "invalid"):
            raise Refusal(-32601 if probe == "unknown" else -32602, "server/discover is not understood")
        return {} if probe == "empty" else None

    def _initialize(self, wanted: str) -> Json:
        older = [version for version in self.options["versions"] if version != _STATELESS]
        if self.is_stateless or not older:
            raise Refusal(-32022, "Unsupported protocol version", {"supported": [_STATELESS]})
        self.is_stateless = False
        return {"protocolVersion": wanted if wanted in older else older[0], "serverInfo": self._info(), **self._about()}

    def _info(self) -> Json:
        return {"name": self.options["name"], "version": "1"}

    def _about(self) -> Json:
        extensions: Json = {"extensions": {"codex/connection-lease": {}}} if self.options["leases"] else {}
        more: Json = {"resources": {"subscribe": True, "listChanged": True}, "prompts": {}, "logging": {}}
        capabilities = {"tools": {}, **extensions, **(more if self.options["resources"] else {})}
        return {
            "capabilities": capabilities | self.options["capabilities"],
            "instructions": self.options["instructions"],
        }

    def _other(self, method: str, params: Json) -> Json:
        uri = params.get("uri")
        if uri and not uri.startswith("fake://"):
            raise Refusal(-32602, f"Resource not found: {uri}")
        if method.endswith("subscribe"):
            (self.subscribed.add if method == "resources/subscribe" else self.subscribed.discard)(params["uri"])
        text = {"type": "text", "text": f"Greet {params.get('arguments', {}).get('name')}."}
        results: dict[str, Json] = {
            "resources/list": {"resources": [{"uri": each, "name": each[7:]} for each in self.notes]},
            "resources/templates/list": {"resourceTemplates": [{"uriTemplate": "fake://{name}", "name": "any"}]},
            "resources/read": {"contents": [{"uri": uri, "text": f"The counter is {self.counter}."}]},
            "prompts/list": {"prompts": [{"name": "greet", "arguments": [{"name": "name"}]}]},
            "prompts/get": {"messages": [{"role": "user", "content": text}]},
            "completion/complete": {"completion": {"values": [params.get("argument", {}).get("value", "") + "..."]}},
        }
        return results.get(method, {})

    def _touch(self, uri: str) -> None:
        is_new = uri not in self.notes
        self.notes += [uri] * is_new
        older = {None: {"resourcesListChanged": True, "resourceSubscriptions": self.subscribed}}
        for stream, wanted in list((self.streams if self.is_stateless else older).items()):
            if is_new and wanted.get("resourcesListChanged"):
                self._report("notifications/resources/list_changed", stream)
            if uri in wanted.get("resourceSubscriptions", ()):
                self._report("notifications/resources/updated", stream, uri=uri)

    def _report(self, method: str, stream: Any, **params: Any) -> None:
        """Sends a notification that belongs to no call."""
        self._send(method=method, params=params | {"_meta": {_PREFIX + "subscriptionId": stream} if stream else {}})

    def _page(self, cursor: str | None) -> Json:
        paging = self.options["paging"]
        if paging == "pairs":
            end = int(cursor or 0) + 2
            return {"tools": self.tools[end - 2 : end], "nextCursor": str(end) if end < len(self.tools) else None}
        if paging == "second-fails" and cursor:
            raise Refusal(-32602, "Invalid cursor")
        following = {"none": None, "endless": f"page-{next(self._ids)}", "empty-cursor": ""}.get(paging, "again")
        return {"tools": self.tools, "nextCursor": following}

    def _call(self, name: str, arguments: Json, params: Json) -> Json | str:
        if not any(isinstance(tool, dict) and tool.get("name") == name for tool in self.tools):
            raise Refusal(-32602, f"Unknown tool: {name}")
        meta, extra = params.get("_meta", {}), {}
        if "progress" in arguments:
            progress = {"progressToken": meta["progressToken"], "progress": 1, "message": arguments["progress"]}
            self._send(method="notifications/progress", params=progress)
        _wait_for(arguments.get("path"))
        if name == "exit":
            print(arguments.get("stderr", ""), file=sys.stderr, flush=True)
            os._exit(3)
        elif name == "reply":
            return str(arguments["before"] + "x" * arguments.get("size", 0) + arguments.get("after", ""))
        elif name == "write":
            with self._output:
                self.counter += 1
        elif name == "unlock":
            self.tools.append(_tool("unlocked", True, "Was not there at first."))
            self._send(method="notifications/tools/list_changed")
        elif name == "touch" and self.options["resources"]:
            self._touch(arguments["uri"])
        elif name == "log" and self.options["resources"]:
            self._send(method="notifications/message", params=arguments)
        elif name.startswith("ask") or (name == "roots" and self.options["resources"]):
            roots = arguments.get("request", {"method": "roots/list", "params": {}})
            request = roots if name == "roots" else _question(arguments["question"])
            if self.is_stateless and params.get("requestState") != "asked":
                return {"resultType": "input_required", "inputRequests": {"it": request}, "requestState": "asked"}
            extra = {"answer": params["inputResponses"]["it"] if self.is_stateless else self._ask(request)}
        seen = {"pid": os.getpid(), "counter": self.counter, "cwd": os.getcwd(), "arguments": arguments, "meta": meta}
        seen |= {"greeting_answer": self.greeting_answer, **extra}
        seen |= {"env": dict(os.environ)} if arguments.get("env") else {}
        return {"content": [{"type": "text", "text": json.dumps(seen)}], "structuredContent": seen}

    def _ask(self, request: Json) -> Json:
        request_id = f"question-{next(self._ids)}"
        answers = self._answers[request_id] = queue.Queue()
        self._send(id=request_id, **request)
        return dict(answers.get().get("result", {}))

    def _send(self, **message: Any) -> None:
        self._write(json.dumps({"jsonrpc": "2.0", **message}))

    def _write(self, line: str) -> None:
        with self._output:
            sys.stdout.buffer.write(line.encode(errors="surrogateescape") + b"\n")
            sys.stdout.buffer.flush()


def _tool(name: str, read_only: bool, description: str) -> Json:
    annotations = {"readOnlyHint": True} if read_only else {"destructiveHint": False, "openWorldHint": False}
    return {"name": name, "description": description, "inputSchema": {"type": "object"}, "annotations": annotations}


def _question(question: str | Json) -> Json:
    form = {"message": question, "requestedSchema": {"type": "object", "properties": {"text": {"type": "string"}}}}
    return {"method": "elicitation/create", "params": form if isinstance(question, str) else question}


def _wait_for(path: str | None) -> None:
    deadline = time.monotonic() + _LONGEST_LIFE
    while path and not os.path.exists(path) and time.monotonic() < deadline:
        time.sleep(0.005)


def _leave_a_descendant() -> None:
    if (child := os.fork()) == 0:
        os.setsid()
        if os.fork() == 0:
            os.closerange(0, 3)
            time.sleep(_LONGEST_LIFE)
        os._exit(0)
    os.waitpid(child, 0)


def main() -> None:
    options = json.loads(os.environ[VARIABLE])
    if options["stubborn"]:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        _leave_a_descendant()
    FakeServer(options).serve()
    if options["stubborn"]:
        time.sleep(_LONGEST_LIFE)
    os._exit(0)


if __name__ == "__main__":
    main()
