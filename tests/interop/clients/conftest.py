"""Programs that were written to drive `codex app-server`. `make interop` runs them where only loopback is up."""

import os
import subprocess

import pytest
from harness import PATIENCE
from interop.conftest import NODE_MODULES

CLIENTS = NODE_MODULES.parent / "clients" / "node_modules"
NODE = NODE_MODULES.parent / "conda" / "bin" / "node"


@pytest.fixture
def node(world):
    """Starts a program of Node's in the workspace."""

    def start(*arguments, **env):
        env |= world.env | {"PATH": f"{NODE.parent}{os.pathsep}{world.env['PATH']}"}
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        world._started.append(subprocess.Popen([NODE, *arguments], cwd=world.workspace, env=env, **pipes))
        return world._started[-1]

    return start


def output_of(process):
    """Its standard output, and then its errors."""
    output = b"".join(process.communicate(timeout=4 * PATIENCE)).decode()
    assert process.returncode == 0, output
    return output
