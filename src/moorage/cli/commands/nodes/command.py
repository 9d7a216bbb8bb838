"""`moorage nodes`: the daemons of a cluster, as its database has them."""

import asyncio
import json
from argparse import Namespace
from pathlib import Path

from moorage.cli.ui.progress import ProgressLine
from moorage.cli.ui.terminal import harmless, table
from moorage.config.layers import FILE_NAME
from moorage.config.node import node_settings
from moorage.home import find_home

_HEADINGS = ("NAME", "STATE", "VERSION", "ADDRESS", "THREADS", "TURNS", "SINCE", "LEASE")


def run(options: Namespace) -> int:
    home = Path(find_home())
    if (settings := node_settings(home)) is None:
        advice = f'To join one, set store = "postgresql://..." in {home / FILE_NAME}.'
        none = f"There is no cluster: the store is SQLite. {advice}"
        print(json.dumps({"store": "sqlite", "nodes": []}, indent=2) if options.json else harmless(none))
        return 0
    from moorage.store.postgres.overview import overview

    with ProgressLine("Asking Postgres"):
        found = asyncio.run(overview(settings.url))
    if options.json:
        nodes = [each._asdict() | {"since": each.since.isoformat(timespec="seconds")} for each in found.nodes]
        print(json.dumps({"store": found.label, "nodes": nodes}, indent=2))
    elif not found.nodes:
        print(harmless(f"No node is running on {found.label}. `moorage daemon start` starts one here."))
    else:
        rows = [
            (
                *(each.name, each.state, each.version, each.address or "-", str(each.threads), str(each.turns)),
                f"{each.since.astimezone():%Y-%m-%d %H:%M:%S}",
                "-" if each.state == "lost" else f"{each.lease_left_seconds:.1f} s",
            )
            for each in found.nodes
        ]
        print(table([_HEADINGS, *rows]))
    return 0
