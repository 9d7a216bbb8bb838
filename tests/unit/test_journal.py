"""The one path of a thread's events."""

import asyncio

from moorage.domain.commands import Rename
from moorage.domain.events import Record, ThreadCreated
from moorage.domain.settings import Sandbox, ThreadSettings
from moorage.domain.state import fold
from moorage.host.thread.journal import Journal
from moorage.host.thread.memory_log import MemoryLog


def test_a_callback_that_raises_is_reported_and_stalls_no_later_command():
    settings = ThreadSettings(cwd="/", model="m", provider="p", approval="never", sandbox=Sandbox("read-only"))
    records, reported = [Record(1, 0, ThreadCreated(settings, "test"))], []

    async def rename_twice():
        asyncio.get_running_loop().set_exception_handler(lambda _, fault: reported.append(type(fault["exception"])))
        journal = Journal(MemoryLog(records), fold("one", records), lambda *_: 1 / 0)
        await asyncio.wait_for(asyncio.gather(journal.submit(Rename("a")), journal.submit(Rename("b"))), 30)
        await journal.settled()
        return journal

    journal = asyncio.run(rename_twice())
    assert (journal.state.name, journal.is_writing, reported) == ("b", False, [ZeroDivisionError] * 2)
