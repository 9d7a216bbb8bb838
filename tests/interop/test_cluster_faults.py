"""Three nodes under load, while they are killed, frozen and drained, and Postgres restarts."""

import json
import os
import pickle
import sys
from contextlib import closing

import pytest
from chaos.checks import violations
from chaos.cluster import checks
from chaos.cluster.run import ClusterRun
from interop.postgres import Postgres


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.timeout(600)
def test_a_cluster_under_faults_breaks_no_promise(tmp_path):
    with closing(Postgres()) as postgres:
        run = ClusterRun(tmp_path.resolve(), int(os.environ.get("SEED", 1)), print, postgres)
        run.carry_out()
    (tmp_path / "evidence.pickle").write_bytes(pickle.dumps(run.evidence))
    found = violations(run.evidence, checks.ALL)
    assert not found, "\n".join([*found[:40], f"The evidence is in {tmp_path}."])

    print(json.dumps(figures := run.figures(), indent=2))
    assert figures["children"]["interrupted"] >= 4 and figures["hooks run"]
    passed = figures["inputs passed to another node"]
    assert sum(passed.values()) >= 20 and len(passed) >= 3 and figures["events seen from another node"] >= 200
    assert figures["moves with an open turn"] >= 4 and figures["moves with queued input"] >= 6
    assert figures["views that outlasted an owner"] >= 6 and figures["tool calls"] >= 100
