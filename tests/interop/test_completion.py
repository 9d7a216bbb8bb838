"""Completion in real shells, of which `make test` has only bash."""

from pathlib import Path

import pytest
from shells import AWKWARD, furnish, shell_in

SHELLS = Path(__file__).parents[2] / ".interop" / "shells" / "bin"


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_a_shell_completes_and_keeps_names_as_text_without_a_daemon(world, shell):
    cases = furnish(world) | {'hub "od\t': ["hub", AWKWARD]}
    with shell_in(world, shell if shell == "bash" else str(SHELLS / shell)) as enter:
        assert {typed: enter(typed) for typed in cases} == cases
        assert enter("ps -C my\t")[-1].rstrip("/") == "my sources"
        assert enter("ps --cd=my\t")[-1].rstrip("/") == "--cd=my sources"
    assert not (world.workspace / "ran").exists()
    assert [each.name for each in world.home.iterdir()] == ["config.toml"]
