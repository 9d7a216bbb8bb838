"""The fault run with a few kills."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from chaos.run import FRONTS


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.timeout(300)
def test_a_short_fault_run_breaks_no_promise(tmp_path):
    env = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1]), "TMPDIR": str(tmp_path)}
    command = [sys.executable, "-m", "chaos", "--kills", "6", "--quick", "--json"]
    result = subprocess.run(command, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    figures = json.loads(result.stdout)
    assert sum(figures["kills"].values()) >= 6 and figures["other faults"]["full disk"]
    assert figures["acknowledged inputs"].keys() >= FRONTS and len(figures["model requests"]) == 3
    assert figures["children"] and figures["hooks run"]
    assert figures["patches"] and figures["readings of a history"]
    assert figures["tool calls"] and figures["events shown"] and figures["violations"] == 0
