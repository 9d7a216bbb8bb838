"""What a node's clients are told of threads on other nodes."""

import asyncio
from types import SimpleNamespace

from moorage.host.cluster.statuses import RemoteStatuses


def test_the_status_of_a_mirrored_thread_is_not_held_back_and_its_unloading_is_told_once():
    told = []
    here = RemoteStatuses(None, lambda *news: told.append(news))
    owner = RemoteStatuses(SimpleNamespace(send=lambda _, message: here.hear("far", message.statuses)), None)

    async def play():
        owner.announce("plain", "active", at_once=False)
        assert told == []
        owner.announce("mirrored", "idle", at_once=True)
        here.note_mirror_unloaded("mirrored")
        for thread in ("mirrored", "plain"):
            owner.announce(thread, "not_loaded", at_once=True)

    asyncio.run(play())
    assert told == [("plain", "active"), ("mirrored", "idle"), ("plain", "not_loaded")] and not here.elsewhere
