"""The harm done to a cluster. Each fault meets a sub-agent's command, and two others that have queued input."""

import os
import signal
import time
from contextlib import ExitStack, contextmanager

from chaos import logs
from chaos.cluster.nodes import LEASE_SECONDS
from chaos.cluster.users import Planter
from chaos.delegation import TASKS
from chaos.links import PATIENCE, StuckError
from chaos.work import WITNESS


def wait_for(condition, what):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            raise StuckError(what)
        time.sleep(0.1)


class Plants:
    def __init__(self, node, database):
        self._node, self._database = node, database
        self.all = []
        self.parent = self.task = None

    def await_running(self):
        witness = self._node.workspace / WITNESS
        wait_for(lambda: {call for _, call, _ in self.all} <= {*witness.read_text().split()}, "the planted commands")
        tasks = self._node.workspace / TASKS
        wait_for(lambda: tasks.exists() and self.task in tasks.read_text() and self._child(), "the planted child")

    def running(self):
        return [line for line in self._node.processes().values() if any(each in line for each in self._files())]

    def release(self):
        for name in self._files():
            (self._node.workspace / name).touch()

    def await_ends(self, *outcomes):
        """By the log, since asking a node would make it load the thread. `outcomes` are those allowed for the first."""
        for thread, _, _ in self.all:
            wait_for(lambda thread=thread: len(self._ends(thread)) == 2, f"the queued input of {thread}")
            first, second = self._ends(thread)
            assert first in outcomes and second == "completed", f"the turns of {thread} were {first} and {second}"
        wait_for(lambda: self._ends(self._child()), f"the end of the child of {self.parent}")
        (end,) = self._ends(self._child())
        assert end in outcomes, f"the turn of the child of {self.parent} was {end}"
        assert not self.running(), f"a command outlived its turn: {self.running()}"

    def _files(self):
        return [self.task, *(call for _, call, _ in self.all)]

    def _child(self):
        spawns = logs.completed(self._database.log(self.parent), "agent_call")
        return next((each["receivers"][0] for each in spawns), None)

    def _ends(self, thread):
        return [each["outcome"] for each in self._database.log(thread) if each["type"] == "turn_ended"]


class Faults:
    def __init__(self, nodes, database, evidence, random):
        self._nodes, self._database, self._evidence, self._random = nodes, database, evidence, random
        self.all = (self.kill, self.kill_and_restart, self.freeze, self.drain, self.short_outage, self.long_outage)

    def kill(self, node):
        """Its role may not log in meanwhile, or the first of its clients would bring it back."""
        with self._planted(node) as plants:
            self._database.ask(f"ALTER ROLE {node.name} NOLOGIN")
            os.kill(node.pid(), signal.SIGKILL)
            plants.await_ends("interrupted")
            self._await_takeover(node)
        self._database.ask(f"ALTER ROLE {node.name} LOGIN")

    def kill_and_restart(self, node):
        with self._planted(node) as plants:
            os.kill(node.pid(), signal.SIGKILL)
            node.run("daemon", "start")
            plants.await_ends("interrupted")

    def freeze(self, node):
        with self._planted(node, keeps_clients=True) as plants:
            os.kill(pid := node.pid(), signal.SIGSTOP)
            try:
                plants.await_ends("interrupted")
                self._await_takeover(node)
            finally:
                os.kill(pid, signal.SIGCONT)

    def drain(self, node):
        with self._planted(node, keeps_clients=True) as plants, node.start("daemon", "drain") as drain:
            try:
                wait_for(lambda: self._database.ask("SELECT FROM moorage_nodes WHERE is_draining"), "draining")
                plants.release()
                plants.await_ends("completed")
                wait_for(lambda: drain.poll() == 0, "the end of the drain")
            finally:
                drain.kill()
        node.run("daemon", "stop")

    def short_outage(self, node):
        """The commands end while Postgres is down. A slow machine may take a whole lease to start it."""
        with self._planted(node, keeps_clients=True) as plants:
            with self._without_postgres():
                plants.release()
            plants.await_ends("completed", "interrupted")

    def long_outage(self, node):
        with self._planted(node, keeps_clients=True) as plants:
            with self._without_postgres():
                time.sleep(LEASE_SECONDS + 0.5)
                wait_for(lambda: not plants.running(), "the end of commands that have no lease")
            plants.await_ends("interrupted")

    @contextmanager
    def _without_postgres(self):
        self._database.postgres.stop(self._random.choice(("fast", "immediate")))
        try:
            yield
        finally:
            self._database.postgres.start()

    def _await_takeover(self, node):
        statement = (
            "SELECT FROM moorage_threads WHERE (is_active OR has_waiting) "
            "AND owner IN (SELECT id FROM noted_leases WHERE node = $1)"
        )
        wait_for(lambda: not self._database.ask(statement, node.name), f"the takeover of all that {node.name} ran")
        assert not node.has_lease(), f"{node.name} came back too soon"

    @contextmanager
    def _planted(self, node, *, keeps_clients=False):
        """Afterwards the viewers must see the queued turn end: on the other nodes, and on this one if they can stay."""
        plants = Plants(node, self._database)
        with ExitStack() as stack:
            viewers = {each: stack.enter_context(self._planter(each).seated()) for each in self._nodes}
            with self._planter(node).seated() as passer_by:
                plants.parent, plants.task = passer_by.plant_child()
                plants.all = [passer_by.plant(), viewers[node].plant()]
                plants.await_running()
            thread, _, (_, queued) = plants.all[-1]
            for other in viewers.keys() - {node}:
                viewers[other].watch(thread)
            assert len(plants.running()) >= len(plants.all)
            yield plants
            for each, viewer in viewers.items():
                if keeps_clients or each is not node:
                    viewer.await_end(thread, queued)

    def _planter(self, node):
        return Planter([node], self._evidence, self._random, None)
