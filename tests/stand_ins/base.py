"""What all stand-ins do: judge a request, and play the next planned reply."""

import hashlib
import json
from itertools import count

from model_wire import Canned, Refusal

THINK, SAY = ("think",), ("say",)
FULL = "full"
"""In place of a reply: the request is refused as too long."""


def calling(name, **arguments):
    return "call", name, json.dumps(arguments)


def digest(value):
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:24]


class BrokenRuleError(Exception):
    pass


class StandIn(Canned):
    api = model = ""
    rules = ()

    def __init__(self):
        super().__init__()
        self.answers = [self._answer]
        self.plans = []
        """The coming replies. After them, it thinks and says something."""
        self.broken = []
        """The rule that each faulty request broke."""
        self.numbers = count(1)

    def demand(self, rule, holds, message):
        assert rule in self.rules
        if not holds:
            self.broken.append(rule)
            raise BrokenRuleError(message)

    def _answer(self, body):
        try:
            dropped = self.judge(body)
        except BrokenRuleError as error:
            return Refusal(400, {"error": {"type": "invalid_request_error", "message": str(error)}})
        is_summary = "<record>" in json.dumps(body)
        plan = self.plans.pop(0) if self.plans and not is_summary else [THINK, SAY]
        if plan == FULL:
            return Refusal(400, {"error": {"message": "prompt is too long"}})
        return list(self.play(plan, body, dropped))
