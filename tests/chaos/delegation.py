"""A user whose threads start sub-agents, and the hooks that every thread of a run has."""

from chaos.links import GoneError, Link, RefusedError, StuckError
from chaos.user import CLIENT, User
from moorage.testing import call, say, script, together

TASKS, HOOKED = "tasks", "hooked"
"""The files to which children and hooks add a line as they run."""
_ROOM = "ulimit -S -f unlimited"
_NOTE = [{"type": "command", "command": f'{_ROOM}; given=$(cat); printf "%s\\n" "$given" >> {HOOKED}; sleep 0.02'}]
HOOKS = {"PreToolUse": [{"matcher": "Bash|spawn_agent", "hooks": _NOTE}], "SubagentStop": [{"hooks": _NOTE}]}


class Delegator(User):
    """Its threads are nobody else's, so nothing stops their children."""

    front = "delegator"
    pause = 2

    def connect(self, site):
        return Link.to_process(site.start("app-server"), lambda *_: None, {})

    def greet(self):
        self.link.call("initialize", clientInfo=CLIENT)

    def converse(self, site):
        link, random = self.link, self.random
        free = {"approvalPolicy": "never", "sandbox": "danger-full-access"}
        thread = link.call("thread/start", model="scripted", modelProvider=self.provider(), **free)["thread"]["id"]
        steps = [together(*(self._spawn() for _ in range(random.randint(1, 3))))]
        if random.random() < 0.3:
            steps.append(call("wait_agent", {"targets": ["Sloop"]}))
        text = [{"type": "text", "text": script(*steps, say("Delegated.", hold="a moment"))}]
        turn = link.call("turn/start", threadId=thread, input=text)["turn"]["id"]
        if random.random() < 0.7:  # or else the parent is unloaded, and has to be loaded to be woken
            self._to_the_end(thread, turn)
        link.call("thread/unsubscribe", threadId=thread)
        link.forget()

    def settle(self, site, parents):
        """Waits until the trees of these threads have ended."""
        with self.connect(site) as self.link:
            self.greet()
            for thread in parents:
                try:
                    turns = self.link.call("thread/resume", threadId=thread)["thread"]["turns"]
                    self._to_the_end(thread, turns[-1]["id"])
                except (GoneError, RefusedError, StuckError) as error:
                    self.evidence.stuck.append(f"the tree of {thread}: {error}")

    def _spawn(self):
        task = f"task-{self.random.getrandbits(40):010x}"
        line = f"{_ROOM}; echo {task} >> {TASKS}; sleep {self.random.uniform(0, 0.6):.2f}"
        steps = call("exec_command", {"cmd": line, "login": False}), say(f"Did {task}.")
        return call("spawn_agent", {"message": script(*steps)})

    def _to_the_end(self, thread, turn):
        while turn := self.link.call("moorage/turn/sequel", threadId=thread, turnId=turn)["turnId"]:
            pass
