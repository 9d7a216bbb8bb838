"""A user of the gateway, which repeats what went unanswered; and the last look at every thread."""

import time

from model_wire import APIS

from chaos.links import PATIENCE, GoneError, Link, RefusedError, StuckError
from chaos.user import JSON_RPC, User
from moorage.testing import say, script

_EVENTS = {
    "prompt.queued": ("input_admitted", "admission_id"),
    "message.start": ("turn_started", "admission_id"),
    "message.user": ("item_completed", "message_id"),
    "tool.start": ("item_started", "tool_call_id"),
    "tool.complete": ("item_completed", "tool_call_id"),
    "approval.request": ("question_asked", "prompt_id"),
    "clarify.request": ("question_asked", "prompt_id"),
}


class Gateway(User):
    front = "gateway"
    _unanswered = None

    def connect(self, site):
        try:
            url, token = site.gateway()
        except OSError:
            raise GoneError from None
        headers = {"Host": url.removeprefix("http://"), "Authorization": f"Bearer {token}"}
        return Link.to_websocket(url, "/gateway", headers, self.hear, JSON_RPC)

    def greet(self):
        self._subscription = None

    def hear(self, link, message, text):
        if message.get("method") == "event":
            event = message["params"]
            thread, kind, payload = event["session_id"], event["type"], event["payload"]
            self.heard(thread, "a question" if kind.endswith(".request") else "an event", text)
            if kind in _EVENTS:
                self.saw(thread, _EVENTS[kind][0], payload[_EVENTS[kind][1]])
            if kind == "message.complete":
                outcome = payload["outcome"].replace("cancelled", "interrupted")
                self.saw_end(thread, payload["admission_id"], outcome, payload["error"])
            elif kind.endswith(".request"):
                self._answer(link, thread, payload)
        elif "subscription_id" in (snapshot := message.get("result", {})):
            self.heard(snapshot["session_id"], "a history", text)
            self.look_anew()
            self.evidence.gapless.add(self.viewer)
            for prompt in snapshot["prompts"]:
                self._answer(link, snapshot["session_id"], prompt)

    def _answer(self, link, thread, prompt):
        params = {"session_id": thread} | {key: prompt[key] for key in ("prompt_id", "execution_generation")}
        if prompt["kind"] == "approval":
            link.send(id=f"answer {prompt['prompt_id']}", method="approval.respond", params=params | {"choice": "once"})
        else:
            params["answer"] = self.form(thread)
            link.send(id=f"answer {prompt['prompt_id']}", method="clarify.respond", params=params)

    def next_chat(self):
        if not self._unanswered:
            subscription, self._subscription = self._subscription, None
            super().next_chat()
            if subscription:
                self.link.call("session.detach", **subscription)

    def refused(self):
        self._subscription = None

    def converse(self, site):
        link, chat = self.link, self.chat
        link.forget()
        if chat.thread is None:
            self.opened(self._follow("session.create", request_id=chat.nonce, cwd=str(site.workspace))["session_id"])
        elif not self._subscription:
            self._follow("session.resume", session_id=chat.thread)
        for _ in range(self.random.choice((1, 1, 2))):
            nonce, prompt = self._unanswered = self._unanswered or chat.prompt()
            receipt = link.call("prompt.submit", session_id=chat.thread, input_id=nonce, text=prompt)
            self.acknowledged(nonce)
            self._unanswered = None
        if receipt["status"] != "terminal":
            self._end_of(chat.thread, receipt["admission_id"])

    def _follow(self, method, **params):
        snapshot = self.link.call(method, **params)
        self._subscription = {key: snapshot[key] for key in ("session_id", "subscription_id")}
        return snapshot

    def _end_of(self, thread, turn):
        def is_end(message):
            event = message["params"] if message.get("method") == "event" else {}
            is_closed = (event.get("type"), event.get("session_id")) == ("session.closed", thread)
            is_refusal = str(message.get("id")).startswith("answer") and "error" in message
            return (
                is_closed or is_refusal or (event.get("type"), event.get("admission_id")) == ("message.complete", turn)
            )

        end = self.link.wait(is_end, f"the end of turn {turn}")
        if "error" in end or end["params"]["type"] == "session.closed":
            raise RefusedError(str(end))
        return end["params"]["payload"]["outcome"]


class Examiner(Gateway):
    """Resumes each thread, lets its queue run out, and has a turn with each API."""

    front = "examiner"

    def examine(self, site, threads):
        with self.connect(site) as self.link:
            for thread in threads:
                try:
                    self._examine(thread)
                except (RefusedError, StuckError) as error:
                    self.evidence.stuck.append(f"resuming {thread}: {error}")

    def _examine(self, thread):
        link, deadline = self.link, time.monotonic() + PATIENCE
        while (now := self._follow("session.resume", session_id=thread))["running"] or now["pending"]:
            if time.monotonic() > deadline:
                raise StuckError("the end of its queue")
            link.forget()
            self._end_of(thread, now["admission_id"] or now["pending"][0]["admission_id"])
        for api in APIS:
            link.forget()
            change = {"operation": "model", "payload": {"model": "scripted", "provider": f"fake-{api}"}}
            revision = link.call("session.info", session_id=thread)["revision"]
            link.call("session.mutate", session_id=thread, request_id=api, expected_revision=revision, **change)
            receipt = link.call("prompt.submit", session_id=thread, input_id=api, text=script(say("Still here")))
            if self._end_of(thread, receipt["admission_id"]) == "completed":
                self.evidence.resumed.add((thread, api))
        link.call("session.detach", **self._subscription)
