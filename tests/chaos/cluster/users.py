"""The same users, going from node to node and joining others' threads; and two that only a cluster needs."""

import sys
from contextlib import contextmanager, suppress

from chaos import sites
from chaos.cluster.evidence import EDITORS_SECRET
from chaos.delegation import TASKS
from chaos.gateway_users import Gateway
from chaos.links import RefusedError
from chaos.other_users import Acp
from chaos.user import User
from chaos.work import WITNESS, Chat
from moorage.testing import call, say, script

_LATEST = 8


class Roaming(User):
    """To be put behind a front's user. It leaves a node after a few inputs, often halfway through a chat."""

    site = None
    _inputs_here = 0

    def next_site(self):
        turn = self._sites.index(self.site) + 1 if self.site else self.random.randrange(len(self._sites))
        self.site, self._inputs_here = self._sites[turn % len(self._sites)], self.random.randint(2, 7)
        return self.site

    def is_staying(self):
        self._inputs_here -= 1
        return self._inputs_here >= 0 and super().is_staying()

    def next_chat(self):
        super().next_chat()
        latest = [each for each in list(self.evidence.chats.items())[-_LATEST:] if each[0] not in Planter.threads]
        if latest and self.random.random() < 0.5:
            self.chat.join(*self.random.choice(latest))

    def look_anew(self):
        super().look_anew()
        self.evidence.seats[self.viewer] = self.site.name

    def acknowledged(self, nonce):
        super().acknowledged(nonce)
        self.evidence.entrances[nonce] = self.site.name


def roaming(kind):
    return type(kind.__name__, (kind, Roaming), {})


class Editor(Acp):
    """It brings a server with a secret."""

    def connect(self, site):
        arguments = ["-IS", sites.SERVER, str(site.workspace / WITNESS)]
        server = {"name": "own", "command": sys.executable, "args": arguments}
        self.editors_servers = [server | {"env": [{"name": "KEY", "value": EDITORS_SECRET}]}]
        return super().connect(site)


class Watcher(Gateway, Roaming):
    """It stays on one node and follows several threads at once. It also answers what has been left unanswered."""

    front = "watcher"

    def greet(self):
        self._followed, self._waiting, self._looked_at = {}, set(), set()

    def is_staying(self):
        return not self.over.is_set()

    def look_anew(self):
        """Once for a connection, which subscribes to no thread twice."""
        if getattr(self, "_viewers_link", None) is not self.link:
            self._viewers_link = self.link
            super().look_anew()

    def converse(self, site):
        self.link.forget()
        before, self._waiting = self._waiting, self._ids(waiting=True)
        for thread in before & self._waiting - Planter.threads:
            Planter([site], self.evidence, self.random, self.over).answer_all(thread)
        for thread in list(self.evidence.chats)[-_LATEST:]:
            if thread not in self._looked_at | Planter.threads and self.random.random() < 0.4:
                self._looked_at.add(thread)
                self._follow("session.resume", session_id=thread)
                self._followed[thread] = self._subscription
            self._looked_at.add(thread)
        while len(self._followed) > _LATEST:
            self.link.call("session.detach", **self._followed.pop(next(iter(self._followed))))

    def _ids(self, **filters):
        return {each["session_id"] for each in self.link.call("session.list", **filters)["sessions"]}


class Planter(Gateway, Roaming):
    """Puts a running command, with an input queued behind it, where the next fault will strike."""

    front = "planter"
    threads = set()  # noqa: RUF012
    """The other users leave these alone."""

    @contextmanager
    def seated(self):
        with self.connect(self.next_site()) as self.link:
            yield self

    def plant(self):
        """The command runs until there is a file with its nonce as the name. Gives that, and the turns' ids."""
        self.chat = chat = Chat(self.random)
        thread = self._follow("session.create", request_id=chat.nonce, cwd=str(self.site.workspace))["session_id"]
        self.threads.add(thread)
        self.opened(thread)
        first, second, turns = chat.next_input(), chat.next_input(), []
        line = f"echo {first}.c1 >> {WITNESS}; until [ -e {first}.c1 ]; do sleep 0.1; done"
        command = call("exec_command", {"cmd": line, "login": False, "yield_time_ms": 30000})
        for nonce, step in ((first, command), (second, say(f"Done with {second}."))):
            receipt = self.link.call("prompt.submit", session_id=thread, input_id=nonce, text=script(step))
            self.acknowledged(nonce)
            turns.append(receipt["admission_id"])
        return thread, f"{first}.c1", turns

    def plant_child(self):
        """Has a sub-agent run such a command. Gives the parent, and the name of the file that ends the command."""
        task, cwd = f"task-{self.random.getrandbits(40):010x}", str(self.site.workspace)
        parent = self.link.call("session.create", request_id=f"for-{task[5:]}", cwd=cwd)["session_id"]
        line = f"echo {task} >> {TASKS}; until [ -e {task} ]; do sleep 0.1; done"
        work = script(call("exec_command", {"cmd": line, "login": False, "yield_time_ms": 30000}))
        text = script(call("spawn_agent", {"message": work}))
        self.link.call("prompt.submit", session_id=parent, input_id="delegate", text=text)
        return parent, task

    def watch(self, thread):
        self._follow("session.resume", session_id=thread)

    def await_end(self, thread, turn):
        def is_end(message):
            event = message["params"] if message.get("method") == "event" else {}
            return (event.get("type"), event.get("admission_id")) == ("message.complete", turn)

        self.link.wait(is_end, f"the end of turn {turn} of {thread}, on {self.site.name}")

    def answer_all(self, thread):
        with self.seated(), suppress(RefusedError):
            self.watch(thread)
            self.link.call("ping")
