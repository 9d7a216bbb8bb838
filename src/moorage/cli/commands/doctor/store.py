"""Doctor's check of the thread store. It changes nothing there."""

import asyncio
from collections.abc import Iterator
from pathlib import Path

from moorage import __version__
from moorage.cli.commands.doctor.trials import Finding
from moorage.config.node import node_settings
from moorage.domain.errors import MoorageError
from moorage.store.copying.sqlite_end import SqliteEnd
from moorage.store.sqlite.store import FILE_NAME


def try_store(home: Path) -> Iterator[Finding]:
    try:
        if settings := node_settings(home):
            yield from _postgres(settings.url)
        elif (path := home / FILE_NAME).exists() and path.stat().st_size:
            yield Finding("store", "ok", f"SQLite, {path}, threads: {asyncio.run(_checked_count(path)):,}")
        else:
            yield Finding("store", "ok", f"SQLite, {path} does not exist yet")
    except MoorageError as error:
        yield Finding("store", "failed", str(error))


async def _checked_count(path: Path) -> int:
    store = SqliteEnd(path)
    try:
        await store.open_source()
        store.check()
        return (await store.totals()).threads
    finally:
        await store.close()


def _postgres(url: str) -> Iterator[Finding]:
    from moorage.store.postgres.overview import overview

    found = asyncio.run(overview(url))
    living = [each for each in found.nodes if each.state != "lost"]
    if found.is_read_only:
        yield Finding("store", "failed", f"{found.label} is read-only, as a standby is. Name the primary server.")
    elif not (found.format or found.may_create):
        advice = "Give it a schema of its own, or grant it CREATE on one."
        yield Finding("store", "failed", f"This user cannot create moorage's tables in {found.label}. {advice}")
    else:
        state = f"nodes running: {len(living)}" if found.format else "the first node will create its tables"
        yield Finding("store", "ok", f"Postgres {found.server_version}, {found.label}, {state}")
    for name in found.unsafe_settings:
        risk = "so its crash can lose acknowledged input, and a command may then run twice"
        yield Finding("store", "warning", f"Postgres has {name} off, {risk}. Turn it on.")
    if others := sorted({each.version for each in living} - {__version__}):
        advice = "Finish the upgrade; `moorage nodes` shows which."
        yield Finding("store", "warning", f"This is moorage {__version__}, and nodes run {', '.join(others)}. {advice}")
