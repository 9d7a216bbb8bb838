"""What `moorage ps` shows."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Collection
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from moorage import __version__
from moorage.config.load import Config
from moorage.domain.background import BackgroundCommand
from moorage.domain.errors import ConfigError
from moorage.domain.settings import ClientContext
from moorage.host.savings import Savings, savings
from moorage.host.services import Services
from moorage.pool.scope import trust_note
from moorage.pool.status import ServerStatus
from moorage.process import tree
from moorage.wire.codec import valid_text

if TYPE_CHECKING:
    from moorage.host.thread.thread import Thread


class DaemonStatus(Struct, omit_defaults=True):
    """The `daemon` part of `moorage ps --json`."""

    pid: int
    version: str
    memory_bytes: int | None
    threads: int
    turns: int
    node: str | None = None
    """The node's name, only in a cluster."""


class Status(Struct):
    """The output of `moorage ps --json`, and so public: add fields, never change one."""

    daemon: DaemonStatus
    servers: list[ServerStatus]
    warnings: list[str]
    saved: Savings
    untrusted: list[str] = []
    """A sentence for each server that would run other code if its workspace were trusted."""
    commands: list[BackgroundCommand] = []
    """The background commands that this process runs."""


async def status(services: Services, threads: Collection[Thread], client: ClientContext | None) -> Status:
    """Gathers the status. With a client, its configured servers are listed even where nobody holds them."""
    try:
        config = Config(services.home, client) if client else None
        warnings = config.warnings if config else []
    except ConfigError as error:
        config, warnings = None, [str(error)]
    configured = config.servers if config else {}
    servers, launches = services.pool.status(configured), services.pool.launches(configured, client)
    memory, saved, notes = await asyncio.to_thread(
        lambda: (
            [row.pid and tree.memory_of(row.pid) for row in servers],
            savings(servers),
            [trust_note(launch, services.home) for launch in launches],
        )
    )
    commands = [
        each for thread in list(threads) if thread.engine.has_commands for each in await thread.engine.commands()
    ]
    turns = sum(thread.state.active is not None for thread in threads)
    return Status(
        DaemonStatus(
            os.getpid(), __version__, tree.own_memory_of(os.getpid()), len(threads), turns, services.store.node_name
        ),
        [replace(row, memory_bytes=size) for row, size in zip(servers, memory, strict=True)],
        [valid_text(warning) for warning in warnings],
        saved,
        [note for note in dict.fromkeys(notes) if note],
        commands,
    )
