"""`python -m chaos`, with tests/ on the path. It exits with 1 if a promise was broken."""

import argparse
import json
import pickle
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

from chaos import disk


def main():
    parser = argparse.ArgumentParser(prog="chaos", description="The seeded fault run. It needs Linux.")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--kills", type=int, default=500)
    parser.add_argument("--quick", action="store_true", help="check histories by the APIs' rules, without their types")
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")
    options = parser.parse_args()
    disk.enter_namespace()
    from chaos import checks  # only now, or they would be loaded twice
    from chaos.run import Run

    report, root = partial(print, file=sys.stderr, flush=True), Path(tempfile.mkdtemp(prefix="chaos-")).resolve()
    run = Run(root, options.seed, report)
    run.carry_out(options.kills)
    report("checking")
    found = checks.violations(run.evidence, checks.QUICK if options.quick else checks.ALL)
    figures = run.figures() | {"violations": len(found)}
    print(json.dumps(figures) if options.json else "\n".join(_line(*each) for each in figures.items()))
    if found:
        (root / "evidence.pickle").write_bytes(pickle.dumps(run.evidence))
        sys.exit("\n".join([*found[:40], f"The evidence is in {root}."]))
    shutil.rmtree(root)


def _line(name, value):
    if isinstance(value, dict):
        value = f"{sum(value.values())} ({', '.join(f'{key} {count}' for key, count in value.items())})"
    return f"{name}: {value}"


main()
