"""One run of a cluster from start to end."""

import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager

from chaos.app_users import Exec, Listened, Onlooker, Sdk, Stdio
from chaos.cluster.checks import crossings
from chaos.cluster.evidence import ClusterEvidence
from chaos.cluster.faults import Faults, wait_for
from chaos.cluster.nodes import Database, Node
from chaos.cluster.users import Editor, Watcher, roaming
from chaos.delegation import Delegator
from chaos.gateway_users import Gateway
from chaos.http_servers import HttpServers
from chaos.other_users import Hub, McpServer
from chaos.run import FRONTS, Run
from chaos.work import WITNESS, Model

USERS = (Stdio, Listened, Onlooker, Sdk, Exec, McpServer, Editor, Gateway, Gateway, Gateway, Hub, Delegator)
_INPUTS_BETWEEN_FAULTS = 25


class ClusterRun(Run):
    def __init__(self, root, seed, report, postgres):
        super().__init__(root, seed, report)
        self.evidence, self._database = ClusterEvidence(), Database(postgres)

    def carry_out(self):
        began, workspace, evidence = time.monotonic(), self._root / "work", self.evidence
        workspace.mkdir()
        (witness := workspace / WITNESS).touch()
        with ExitStack() as stack:
            model = stack.enter_context(Model(evidence, self._other_faults))
            servers = stack.enter_context(closing(HttpServers(witness, self._other_faults)))
            parts = (workspace, witness, model.url, servers.entries, self._database)
            nodes = [
                stack.enter_context(closing(Node(self._root / f"node_{self._seed}_{name}", *parts))) for name in "abc"
            ]
            self._start(nodes)
            self._database.add_triggers()
            try:
                self._shake(nodes)
                self._examine(nodes)
            except Exception:
                evidence.tracebacks.append(traceback.format_exc())
            for node in nodes:
                evidence.leftovers += node.stop()
                evidence.tracebacks += node.tracebacks()
        self._database.testify(evidence)
        self._read_witnesses(workspace)
        self._seconds = time.monotonic() - began

    def figures(self):
        return {"faults": self._other_faults, **self._work_done(), **crossings(self.evidence)}

    def _start(self, nodes):
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda node: node.run("daemon", "start"), nodes))
        wait_for(lambda: all(node.has_lease() for node in nodes), "a lease for every node")

    def _shake(self, nodes):
        evidence, random, watched = self.evidence, self._random("faults"), threading.Event()
        users = [roaming(kind)(nodes, evidence, self._random(number), self._over) for number, kind in enumerate(USERS)]
        watchers = [Watcher([node], evidence, self._random(node.name), watched) for node in nodes]
        faults = Faults(nodes, self._database, evidence, random).all
        with _working(watchers, watched):
            with _working(users, self._over):
                for fault in random.sample(faults, len(faults)):
                    self._let_work_happen()
                    self._report(f"{fault.__name__} at {(node := random.choice(nodes)).name}")
                    fault(node)
                    self._other_faults.append(fault.__name__.replace("_", " "))
                    self._start(nodes)
                self._let_work_happen()
                wait_for(lambda: len(self._ways_in()) == len(FRONTS) * len(nodes), "every front on every node")
            busy = "SELECT FROM moorage_threads WHERE is_active OR has_waiting"
            wait_for(lambda: not self._database.ask(busy), "the end of all turns and queues")

    def _let_work_happen(self):
        goal = len(self.evidence.acknowledged) + _INPUTS_BETWEEN_FAULTS
        wait_for(lambda: len(self.evidence.acknowledged) >= goal, "more inputs")

    def _ways_in(self):
        entrances = self.evidence.entrances
        return {
            (front, entrances[nonce])
            for front, nonce in list(self.evidence.acknowledged)
            if front in FRONTS and nonce in entrances
        }


@contextmanager
def _working(users, over):
    for user in users:
        user.start()
    try:
        yield
    finally:
        over.set()
        for user in users:
            user.join()
