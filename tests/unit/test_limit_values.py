"""The limits that are too large to reach through a process, and the manual's table of all."""

import asyncio
import re
from pathlib import Path
from types import SimpleNamespace

import pytest
from msgspec import Struct

from moorage.cli import relay
from moorage.cli.commands.app_server import server as listener
from moorage.config.layers import MOST_OVERRIDES
from moorage.config.load import Limits
from moorage.daemon.connection import SPARE_CONNECTIONS
from moorage.daemon.http.hub import endpoint as hub_http
from moorage.daemon.http.hub import stream as hub_http_stream
from moorage.domain import commands, events, fences, inputs
from moorage.domain.errors import MoorageError
from moorage.domain.items import Text, UserMessage
from moorage.domain.settings import Sandbox, ThreadSettings
from moorage.domain.state import apply, fold
from moorage.fronts.appserver.methods.command_exec import MOST_COMMANDS
from moorage.rpc import peer
from moorage.runtime import streams
from moorage.runtime.tasks import Tasks
from moorage.tools.command.processes import MAX_RUNNING
from moorage.wire import bulk, codec, jsonrpc, sse

VALUES = {
    "A message": jsonrpc.MAX_FRAME_BYTES,
    "Values": bulk.MAX_VALUES,
    "Bytes": bulk.MAX_PROSE_BYTES,
    "Members": codec.MAX_MEMBERS,
    "Text in one": inputs.MAX_TEXT_BYTES,
    "Images": inputs.MAX_IMAGE_BYTES,
    "Overrides": MOST_OVERRIDES,
    "A reply": peer.MAX_REPLY_BYTES,
    "An event": sse.MAX_EVENT_BYTES,
    "Nesting": codec.MAX_DEPTH,
    "Clients": Limits().max_connections,
    "Open HTTP": Limits().max_connections,
    "Silent": SPARE_CONNECTIONS,
    "Connections": listener.MOST_CONNECTIONS,
    "Holders": hub_http.MOST_CLIENTS,
    "Requests": peer.MAX_REQUESTS_IN_FLIGHT,
    "Their parameters": peer.MAX_BYTES_IN_FLIGHT,
    "Output": streams.MAX_BUFFERED,
    "Unread": hub_http_stream.MOST_UNREAD_BYTES,
    "Inputs waiting": commands.MAX_QUEUED_INPUTS,
    "Inputs queued": fences.MAX_WAITING_INPUTS,
    "Text": fences.MAX_QUEUED_BYTES,
    "Open questions": commands.MAX_OPEN_QUESTIONS,
    "Loaded": Limits().max_loaded_threads,
    "Server": Limits().max_server_processes,
    "Commands": MAX_RUNNING,
    "`command/exec`": MOST_COMMANDS,
    "File": streams.SPARE_DESCRIPTORS,
}


def test_the_manual_has_the_values_of_the_code():
    page = (Path(__file__).parents[2] / "docs" / "reference" / "limits.md").read_text()
    rows = re.findall(r"^\| ([^|]+) \| ([\d,]+)( MiB)?[^|]*\|", page, re.M)
    for (what, number, is_mib), (start, value) in zip(rows, VALUES.items(), strict=True):
        assert what.startswith(start) and int(number.replace(",", "")) << (20 if is_mib else 0) == value
    assert relay.MAX_FRAME_BYTES == jsonrpc.MAX_FRAME_BYTES


class Holder(Struct):
    a: object


@pytest.mark.parametrize("shape", [object, Holder, dict[str, object]])
@pytest.mark.parametrize(("opening", "closing"), [("[", "]"), ('{"":', "}")])
def test_nesting_is_counted_exactly(shape, opening, closing):
    def nested(levels):
        return '{"a":' + opening * (levels - 1) + '"[[{{"' + closing * (levels - 1) + "}"

    assert codec.encode(codec.decode(nested(codec.MAX_DEPTH), shape)).decode() == nested(codec.MAX_DEPTH)
    with pytest.raises(codec.MalformedError, match="at most 256 levels"):
        codec.decode(nested(codec.MAX_DEPTH + 1), shape)


def test_both_queues_of_a_thread_share_one_size():
    settings = ThreadSettings(cwd="/w", model="m", provider="p", approval="never", sandbox=Sandbox("read-only"))
    state = fold("t", [events.Record(1, 0, events.ThreadCreated(settings, "exec"))])
    half = (Text("x" * (1 << 20)),) * (fences.MAX_QUEUED_BYTES >> 21)

    def submit(command):
        for event in commands.decide(state, command):
            apply(state, events.Record(state.seq + 1, 0, event))

    for name in "ab":
        submit(commands.StartTurn(turn_id=name, message=UserMessage(name, half)))
    submit(fences.Admit("c", "c", "c", UserMessage("c", half)))
    more = UserMessage("d", (Text("x"),))
    for command in (commands.StartTurn(turn_id="d", message=more), fences.Admit("d", "d", "d", more)):
        with pytest.raises(MoorageError, match="over 128 MiB"):
            submit(command)


def test_small_requests_get_past_large_ones_in_flight():
    async def run():
        tasks, handler = Tasks(), SimpleNamespace(on_request=lambda *_: asyncio.sleep(0))
        end = peer.Peer(print, handler, states_version=False, tasks=tasks)
        end.serve(1, "large", range(peer.MAX_BYTES_IN_FLIGHT), print)  # only the length of its params counts
        end.check_room(100)
        with pytest.raises(jsonrpc.RpcError, match="over 512 MiB"):
            end.check_room(10_000)
        await tasks.wait(5)
        end.check_room(10_000)

    asyncio.run(run())
