"""The model's history is the same whether it was followed or read again, and so is a request built step by step."""

import asyncio
from itertools import count

import pytest
from contract.test_store import FIRST
from hypothesis import given, settings
from hypothesis import strategies as st
from model_wire import TOOLS

from moorage.agent import history as model_history
from moorage.domain import commands as c
from moorage.domain import items as i
from moorage.domain.provider import ProviderDefinition
from moorage.domain.state import fold, summarise
from moorage.host.thread import stored
from moorage.host.thread.history import LoadedHistory
from moorage.host.thread.journal import Journal
from moorage.providers.base import ModelRequest, Note
from moorage.providers.body import pieces
from moorage.providers.factory import make_provider
from moorage.store.sqlite.store import SqliteStore

IMAGE = i.Image("data:image/png;base64,iVBORw0K" + "AAAA" * 2000)
DEEDS = [
    "input",
    "input",
    "say",
    "think",
    "calls",
    "calls",
    "reply",
    "crash",
    "shot",
    "shot",
    "compact",
    "end",
    "stop",
    "add",
    "review",
    "revert",
    "run",
]


class Player:
    def __init__(self, store):
        self.journal = Journal(store, fold("t", [FIRST]), lambda _, events: self.followed.committed(events))
        self.journal.epoch, self.state, self.submit = 1, self.journal.state, self.journal.submit
        self.followed, self._numbers = LoadedHistory(self.journal), count()

    def id(self):
        return f"id{next(self._numbers)}"

    def message(self):
        return i.UserMessage(name := self.id(), (i.Text(name * 2000), IMAGE))

    def call(self, **fields):
        return i.ImageView(id=(name := self.id()), name="look", arguments="{}", path="p", output=name * 2000, **fields)

    async def play(self, deed):
        state = self.state
        if deed == "add":
            await self.submit(c.AddContext((self.message(), i.AddedCall(id="id0", name="look", arguments="{}"))))
        elif deed == "review" and not state.active:
            await self.submit(c.StartReview(self.id(), "it", self.message()))
        elif deed == "revert" and state.turns and not state.active:
            await self.submit(c.Revert(list(state.turns)[-2:][0]))
        elif deed == "input" or not state.active:
            await self.submit(c.StartTurn(self.id(), self.message()))
            await self.submit(c.TakeInput(state.active.id))
        else:
            await self._in_turn(deed, state.active.id)

    async def _in_turn(self, deed, turn):
        if deed in ("end", "stop"):
            await self.submit(c.EndTurn(turn, "completed" if deed == "end" else "interrupted"))
        elif deed == "compact":
            past = await self.followed.entries()
            asked = [each.id for each in past if isinstance(each, i.UserMessage)]
            calls = [
                each.id
                for each in past
                if isinstance(each, i.Call) and each.id in self.state.active.places and each.id != "id0"
            ]
            await self.submit(c.BeginItem(turn, item := i.Compaction(self.id())))
            await self.play("add" if len(past) % 3 == 0 else "run")
            unanswered = asked[-1:] if isinstance(past[-1], i.UserMessage) else []
            done = i.Compaction(item.id, "summary" * 1000, tuple(asked[-3:-1]), (*calls[-5:], *unanswered))
            await self.submit(c.FinishItems(turn, [done]))
        elif deed in ("reply", "crash"):
            name = self.id()
            parts = [i.ReplyPart("p/responses/m", name, position, "same") for position in range(3)]
            calls = [self.call(part=parts[0]), self.call(part=parts[2], joins_previous=True)]
            await self.submit(c.FinishItems(turn, [i.AgentMessage(name, "Between.", part=parts[1])]))
            unrun = (i.AddedCall(id=each.id, name="look", arguments="{}", part=each.part) for each in calls)
            await self.submit(c.ExpectCalls(turn, tuple(unrun)))
            await self.play("run")
            await self.submit(c.FinishItems(turn, calls if deed == "reply" else calls[:1]))
            if deed == "crash":
                await self.submit(c.Recover())
        elif deed == "calls":
            calls = [self.call(), self.call(joins_previous=True)]
            for each in calls:
                await self.submit(c.BeginItem(turn, each))
            await self.submit(c.FinishItems(turn, calls[::-1]))
        else:
            name = self.id()
            item = {
                "say": i.AgentMessage(name, name * 2000),
                "think": i.Reasoning(name, ("hm",), '{"type": "thinking"}', "p/anthropic/m"),
                "run": i.CommandRun(id=name, name="", arguments="{}", command="ls", cwd="/", by_user=True, output=name),
            }.get(deed) or self.call(images=(IMAGE, IMAGE))
            await self.submit(c.FinishItems(turn, [item]))


def body(api, adapter, entries):
    history = [Note("developer", "Be brief."), *entries]
    request = ModelRequest(model="m", instructions="i", history=history, tools=TOOLS, effort="high", cache_key="k")
    return b"".join(map(bytes, pieces((adapter or new_adapter(api))._compose(request))))


def new_adapter(api):
    definition = ProviderDefinition(id="p", base_url="http://127.0.0.1:9", wire_api=api, env_key="KEY")
    return make_provider(None, definition, "m", {"KEY": "k"}, None)._provider


@given(st.lists(st.sampled_from(DEEDS), min_size=8, max_size=24), st.sampled_from(["responses", "chat", "anthropic"]))
@settings(max_examples=20)
def test_following_and_reading_again_agree(tmp_path_factory, deeds, api):
    async def scenario(store):
        await store.create(summarise(fold("t", [FIRST])), [FIRST])
        player, adapter = Player(store), new_adapter(api)
        for deed in deeds:
            await player.play(deed)
            entries = await player.followed.entries()
            assert entries == await LoadedHistory(player.journal).entries()
            assert body(api, adapter, entries) == body(api, None, entries)
        assert await stored.load(store, "t") == player.state

    async def run():
        store = SqliteStore(home := tmp_path_factory.mktemp("home"), home)
        try:
            await scenario(store)
        finally:
            await store.close()

    with pytest.MonkeyPatch.context() as patched:
        patched.setattr(model_history, "MOST_IMAGES", 6)
        patched.setattr("moorage.providers.body._LARGEST_COPIED", 7000)
        asyncio.run(run())
