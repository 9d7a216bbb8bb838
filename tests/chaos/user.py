"""What the users of all fronts have in common: they keep at their chats, whatever happens."""

import threading
import traceback
from itertools import count

from model_wire import APIS

from chaos.evidence import Shown
from chaos.links import GoneError, RefusedError, StuckError
from chaos.work import Chat

JSON_RPC = {"jsonrpc": "2.0"}
CLIENT = {"name": "chaos", "version": "1"}
_VIEWS = count(1)


class User(threading.Thread):
    front = ""
    pause = 0.5
    """The longest time between two inputs."""

    def __init__(self, sites, evidence, random, over):
        super().__init__(daemon=True)
        self._sites, self.evidence, self.random, self.over = sites, evidence, random, over
        self.chat, self.link, self.viewer = Chat(random), None, ""

    def connect(self, site):
        """A context manager. If it is a Link, it can be stalled."""
        raise NotImplementedError

    def greet(self):
        """For fronts with a handshake."""

    def converse(self, site):
        """Sends one input, and waits for the end of its turn."""
        raise NotImplementedError

    def testify(self, site):
        """For users with more to find out once the faults are over, and every thread has been loaded again."""

    def run(self):
        while not self.over.is_set():
            try:
                self._visit(self.next_site())
            except GoneError:
                pass
            except RefusedError as error:
                self.evidence.errors.append(str(error))
            except StuckError as error:
                self.evidence.stuck.append(f"{self.front}, thread {self.chat.thread}: {error}")
                self.chat = Chat(self.random)
            except Exception:
                self.evidence.tracebacks.append(traceback.format_exc())
            self.link = None
            self.over.wait(0.2)

    def _visit(self, site):
        with self.connect(site) as self.link:
            self.look_anew()
            self.greet()
            while self.is_staying():
                if self.chat.inputs_left <= 0:
                    self.next_chat()
                try:
                    self.converse(site)
                except RefusedError as error:
                    self.evidence.errors.append(str(error))
                    self.refused()
                self.over.wait(self.random.uniform(0, self.pause))

    def next_site(self):
        return self.random.choice(self._sites)

    def is_staying(self):
        """Asked before each input."""
        return not self.over.is_set()

    def next_chat(self):
        self.chat = Chat(self.random)

    def refused(self):
        """A thread whose start was not acknowledged may exist all the same, and has its nonce."""
        if self.chat.thread is None:
            self.chat = Chat(self.random)

    def look_anew(self):
        """What is shown from here on is compared with nothing that came before."""
        self.viewer = f"{self.front} {next(_VIEWS)}"

    def provider(self):
        return f"fake-{self.random.choice(APIS)}"

    def opened(self, thread):
        self.chat.thread = thread
        self.evidence.chats[thread] = self.chat.nonce

    def acknowledged(self, nonce):
        self.evidence.acknowledged.append((self.front, nonce))

    def saw(self, thread, kind, subject):
        self.evidence.shown.append(Shown(self.viewer, thread, kind, str(subject)))

    def saw_end(self, thread, turn, outcome, error):
        """A turn whose end cannot be stored is shown as failed, with the store's error."""
        if error:
            self.evidence.errors.append(error)
        if "threads.db" not in (error or ""):
            self.saw(thread, "turn_ended", turn)
            self.saw(thread, outcome, turn)

    def heard(self, thread, what, text):
        if chat := self.evidence.chats.get(thread):
            self.evidence.hear(chat, what, text)

    def form(self, thread):
        """Filled in so that the answer tells which thread the question came to."""
        return {"chat": self.evidence.chats.get(thread, "")}
