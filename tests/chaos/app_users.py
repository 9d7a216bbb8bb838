"""Users of the app-server: on stdio, on a listener, through the SDK and through `exec`."""

import json
import subprocess
from contextlib import contextmanager, nullcontext

from chaos.links import PATIENCE, GoneError, Link, RefusedError, StuckError
from chaos.user import CLIENT, User
from moorage import client
from moorage.client.blocking import AppServer


def _text(prompt):
    return [{"type": "text", "text": prompt}]


class AppViewer(User):
    def note(self, method, params):
        thread = params.get("threadId")
        match method, params:
            case "turn/started", {"turn": turn}:
                self.saw(thread, "turn_started", turn["id"])
            case "turn/completed", {"turn": turn}:
                self.saw_end(thread, turn["id"], turn["status"], (turn["error"] or {}).get("message"))
            case "item/started" | "item/completed", {"item": item}:
                self.saw(thread, method.replace("/", "_"), item["id"])
                if method == "item/completed" and item["type"] == "agentMessage" and item["text"].endswith("."):
                    self.saw(thread, "item_text", f"{item['id']} {item['text']}")

    def answer(self, method, params):
        if method == "mcpServer/elicitation/request":
            return {"action": "accept", "content": self.form(params["threadId"])}
        return {"decision": "accept"}


class Stdio(AppViewer):
    front = "app-server"
    answers = True
    _following = None

    def connect(self, site):
        return Link.to_process(site.start("app-server"), self.hear, {})

    def greet(self):
        self._following = None
        self.link.call("initialize", clientInfo=CLIENT)

    def hear(self, link, message, text):
        method, params = message.get("method"), message.get("params", {})
        thread = params.get("threadId")
        self.heard(thread, "a question" if "id" in message else "an event", text)
        if method and "id" in message:
            if self.answers:
                link.send(id=message["id"], result=self.answer(method, params))
        elif method == "thread/closed" and thread == self._following:
            self._following = None
        elif method:
            self.note(method, params)
        elif "approvalPolicy" in message.get("result", ()):  # a subscription begins
            self._following = message["result"]["thread"]["id"]
            self.heard(self._following, "a history", text)
            self.look_anew()
            self.evidence.gapless.add(self.viewer)

    def next_chat(self):
        self.leave()
        super().next_chat()

    def leave(self):
        if self._following:
            self.link.call("thread/unsubscribe", threadId=self._following)
            self._following = None

    def refused(self):
        super().refused()
        self._following = None

    def open_thread(self):
        link, chat = self.link, self.chat
        if chat.thread is None:
            self.opened(link.call("thread/start", model="scripted", modelProvider=self.provider())["thread"]["id"])
        elif self._following != chat.thread:
            link.call("thread/resume", threadId=chat.thread, model="scripted", modelProvider=self.provider())
        link.forget()

    def converse(self, site):
        self.open_thread()
        link, chat = self.link, self.chat
        if self.random.random() < 0.08:
            link.call("thread/compact/start", threadId=chat.thread)
        for _ in range(self.random.choice((1, 1, 1, 2))):  # a second one joins the turn, if it is in time
            nonce, prompt = chat.prompt()
            turn = link.call("turn/start", threadId=chat.thread, input=_text(prompt))["turn"]["id"]
            self.acknowledged(nonce)
        if self.random.random() < 0.08:
            self.over.wait(self.random.uniform(0, 0.2))
            link.call("turn/interrupt", threadId=chat.thread, turnId=turn)
        self.end_of(turn)

    def end_of(self, turn):
        """Waits for the end of that turn, or with None of any. Returns its status, or None if the thread closed."""

        def is_end(message):
            method, params = message.get("method"), message.get("params", {})
            is_closed = method == "thread/closed" and params["threadId"] == self.chat.thread and not self._following
            return is_closed or (method == "turn/completed" and params["turn"]["id"] == (turn or params["turn"]["id"]))

        return self.link.wait(is_end, f"the end of turn {turn}")["params"].get("turn", {}).get("status")


class Listened(Stdio):
    front = "listener"

    def connect(self, site):
        return Link.to_websocket(site.listener(), "/", {}, self.hear, {})


class Onlooker(Stdio):
    """A second viewer of others' threads."""

    front = "onlooker"
    answers = False
    pause = 3

    def converse(self, site):
        self.leave()
        self.link.forget()
        if latest := list(self.evidence.chats)[-6:]:
            self.link.call("thread/resume", threadId=self.random.choice(latest))


class Sdk(AppViewer):
    front = "sdk"

    @contextmanager
    def connect(self, site):
        binary = ["env", "-i", *(f"{name}={value}" for name, value in site.env.items()), site.command]
        try:
            with AppServer.spawn(
                binary, cwd=site.workspace, on_approval=self._approve, on_request=self._asked
            ) as self._server:
                yield None
        except client.CallTimeoutError as error:
            raise StuckError(str(error)) from None
        except client.ClientError as error:
            self.evidence.errors.append(str(error))
            raise GoneError from error

    def _approve(self, approval):
        self.heard(approval.thread_id, "a question", repr(approval))
        return "accept"

    def _asked(self, method, params):
        self.heard(params["threadId"], "a question", json.dumps(params))
        return self.answer(method, params)

    def converse(self, site):
        server, chat = self._server, self.chat
        try:
            if chat.thread is None:
                self.opened(
                    server.start_thread(config={"model": "scripted", "model_provider": self.provider()})
                    .result(PATIENCE)
                    .id
                )
            else:
                self.heard(chat.thread, "a history", repr(server.resume_thread(chat.thread).result(PATIENCE)))
            nonce, prompt = chat.prompt()
            handle = server.start_turn(chat.thread, prompt)
            for event in handle.events(PATIENCE):
                self.heard(chat.thread, "an event", repr(event))
                if isinstance(event, client.ItemCompleted):
                    self.saw(chat.thread, "item_completed", event.item.id)
            if handle.turn_id:
                self.acknowledged(nonce)
            turn = handle.result(PATIENCE)
            self.heard(chat.thread, "a reply", turn.text or "")
            self.saw(chat.thread, "completed", turn.id)
        except (client.RpcError, client.ServerError, client.CallCancelledError) as error:
            raise RefusedError(str(error)) from None


class Exec(User):
    front = "exec"
    pause = 3

    def connect(self, site):
        return nullcontext()

    def converse(self, site):
        chat, (nonce, prompt) = self.chat, self.chat.prompt()
        words = ["resume", chat.thread] if chat.thread else []
        options = ["--json", "--yolo", "-c", f"model_provider={self.provider()}", "-m", "scripted"]
        with site.start("exec", *options, *words, prompt, stderr=subprocess.PIPE) as process:
            try:
                out, err = (each.decode() for each in process.communicate(b"", PATIENCE))
            except subprocess.TimeoutExpired:
                process.kill()
                raise StuckError("the end of exec") from None
        self.evidence.hear(chat.nonce, "a reply", out)
        events = [json.loads(line) for line in out.split("\n")[:-1]]
        if events:  # it prints nothing before its turn has begun
            self.opened(events[0]["thread_id"])
            self.acknowledged(nonce)
        if process.returncode == 0:
            self.saw(
                chat.thread, "said", [each["item"]["text"] for each in events if "text" in each.get("item", ())][-1]
            )
        elif "Traceback" in err:
            self.evidence.tracebacks.append(err)
        else:
            raise RefusedError(err + "".join(json.dumps(each["error"]) for each in events if "error" in each))
