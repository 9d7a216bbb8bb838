"""Choosing and doing the harm."""

import os
import signal
import time
from collections import Counter
from contextlib import suppress

from harness import is_alive

from chaos.landings import TRAPS, Landings
from chaos.patches import Patcher
from chaos.undos import Undoer

VICTIMS = {"daemon": 16, "daemon and keeper": 5, "keeper": 16, "relay": 24, "server": 28, "listener": 3, "exec": 3}
OTHERS = {"stalled viewer": 10, "cut stream": 12, "full disk": 4, "orderly stop": 2}
OTHERS |= {"failed HTTP call": 10, "forgotten sessions": 4, "daemon in a patch": 4}
OTHERS |= {"daemon in recording": 3, "daemon in an undo": 3, "daemon in a landing": 2}
_IN_PASSING = ("stalled viewer", "cut stream", "failed HTTP call", "forgotten sessions")
"""These come with the next fault, so that they take none of the run's time."""
_LONGEST_LULL = 5


class Faults:
    def __init__(self, sites, users, model, servers, evidence, random, done):
        """`done` gets the name of each fault that is not a kill."""
        self._sites, self._users, self._model, self._evidence, self._random = sites, users, model, evidence, random
        self.kills, self._done, self._servers = Counter(), done, servers
        self._landings = Landings(sites[0])

    def strike(self, wanted):
        """Goes on until there have been that many kills, and yields after each fault. Each kind comes once first."""
        kinds, weights = zip(*(VICTIMS | OTHERS).items(), strict=True)
        first = self._random.sample(kinds, len(kinds))
        while self.kills.total() < wanted or first:
            kind = first.pop() if first else self._random.choices(kinds, weights)[0]
            if kind not in _IN_PASSING:
                self._let_work_happen()
            self._do(kind, self._random.choice(self._sites))
            yield

    def _let_work_happen(self):
        """Counted in the model's requests, so that a slow machine gets as far between faults. Some come at once."""
        requests, deadline = self._evidence.requests, time.monotonic() + _LONGEST_LULL
        goal = len(requests) + self._random.choice((0, 0, 0, 1, 2, 4))
        while len(requests) < goal and time.monotonic() < deadline:
            time.sleep(0.01)
        time.sleep(self._random.uniform(0, 0.05))

    def _do(self, kind, site):
        random = self._random
        if kind in VICTIMS:
            self._kill(kind, site)
        elif kind == "cut stream":
            self._model.cut_next_stream()
        elif kind == "daemon in a patch":
            self._kill_in_patch(site)
        elif kind in ("daemon in recording", "daemon in an undo"):
            self._kill_in_undoers_work(kind, site)
        elif kind == "daemon in a landing":
            was_killed, state = self._landings.strike(random.choice(TRAPS), is_merge=random.random() < 0.5)
            self._evidence.landings.append(state)
            self.kills.update([kind] * was_killed)
        elif kind == "failed HTTP call":
            self._servers.fail_next_call(random)
        elif kind == "forgotten sessions":
            self._servers.forget_sessions()
        elif kind == "stalled viewer":
            if links := [link for user in self._users if (link := user.link)]:
                random.choice(links).stall(random.uniform(0.3, 2))
                self._done.append(kind)
        elif kind == "orderly stop":
            if self._signal(site, "daemon", signal.SIGTERM):
                self._done.append(kind)
        else:
            self._fill(site)

    def _kill_in_patch(self, site):
        patcher = next(user for user in self._users if isinstance(user, Patcher))
        patch, deadline = patcher.upcoming, time.monotonic() + _LONGEST_LULL
        with suppress(ProcessLookupError):
            if pids := site.pids("daemon"):
                with patch.trapped(pids[0], self._random):
                    while is_alive(pids[0]) and patch not in patcher.patches[:-1] and time.monotonic() < deadline:
                        time.sleep(0.01)
                if not is_alive(pids[0]):
                    self.kills["daemon in a patch"] += 1

    def _kill_in_undoers_work(self, kind, site):
        undoer = next(user for user in self._users if isinstance(user, Undoer))
        if pids := site.pids("daemon"):
            undoer.wanted, deadline = (pids[0], kind.removeprefix("daemon in ")), time.monotonic() + _LONGEST_LULL
            while is_alive(pids[0]) and time.monotonic() < deadline:
                time.sleep(0.01)
            undoer.wanted = None
            if not is_alive(pids[0]):
                self.kills[kind] += 1

    def _fill(self, site):
        site.disk.fill()
        try:
            time.sleep(self._random.uniform(0.1, 0.6))
            if victim := self._random.choice((None, None, "daemon", "keeper")):
                self._kill(victim, site)
                time.sleep(self._random.uniform(0.1, 0.8))
        finally:
            site.disk.free()
        self._done.append("full disk")

    def _kill(self, victim, site):
        hit = [role for role in reversed(victim.split(" and ")) if self._signal(site, role, signal.SIGKILL)]
        if hit:
            self.kills[" and ".join(reversed(hit))] += 1

    def _signal(self, site, role, number):
        with suppress(ProcessLookupError):
            if pids := site.pids(role):
                os.kill(pids[int(self._random.random() * len(pids))], number)
                return True
        return False
