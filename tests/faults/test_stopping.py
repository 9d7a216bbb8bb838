"""An orderly stop at a moment too brief to be met from outside."""

import asyncio

from moorage.daemon.service import open_service
from moorage.domain.commands import Archive
from moorage.domain.settings import ClientContext, SettingsChange


def test_a_stop_just_as_a_thread_has_loaded_unloads_it_in_good_order(tmp_path):
    async def scenario():
        loop, service, stops, faults = asyncio.get_running_loop(), await open_service(tmp_path), [], []
        loop.set_exception_handler(lambda _, fault: faults.append(fault))
        host, client = service.host, ClientContext(cwd=str(tmp_path), env={"HOME": str(tmp_path)})
        thread = await host.start_thread(client, SettingsChange(), "exec")
        await host.amend(thread.id, Archive(True))
        host.subscribe(lambda _: stops.append(loop.create_task(service.close())))
        await host.resume_thread(client, thread.id, SettingsChange(), even_archived=True)
        assert host.is_working  # its unloading is under way
        await asyncio.gather(*stops)
        assert faults == [] and not host.is_working

    asyncio.run(scenario())
