"""Two clients of a real server see through the pool what they would see with a process each."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from interop.differential.cases import CASES

# The namespace of processes ends whatever a failed case leaves. The shell is its init, and reaps the orphans.
UNSHARE = ["unshare", "-n" if os.geteuid() == 0 else "-rn", "--pid", "--kill-child", "--mount-proc"]
UNSHARE += ["sh", "-c", '"$@"; exit $?', "sh"]


@pytest.mark.timeout(600)
@pytest.mark.parametrize("case", CASES)
def test_the_pool_changes_no_answer(case, tmp_path_factory):
    """Set MOORAGE_TEST_BINARY to compare another build."""
    folder = tmp_path_factory.mktemp("d").resolve()  # short, since sockets are made below it
    line = [*UNSHARE, sys.executable, "-m", "interop.differential.compare", case, folder]
    line += filter(None, [os.environ.get("MOORAGE_TEST_BINARY")])
    assert subprocess.run(line, cwd=Path(__file__).parents[2]).returncode == 0
