"""Every server scenario that the official conformance suite scores, through `/mcp/NAME` to a fixture server."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from interop.with_token import with_token

HERE = Path(__file__).parent
INSTALLED = HERE.parents[1] / ".interop"
SUITE = INSTALLED / "node_modules" / "@modelcontextprotocol" / "conformance"
OLDER, STATELESS = "2025-11-25", "2026-07-28"
UNSCORED = {
    OLDER: ["server-session-lifecycle"],
    STATELESS: ["http-header-validation", "http-custom-header-server-validation"],
}


def listed(path):
    section = re.search(r"^server:(.*?)(?:^\w|\Z)", path.read_text(), re.M | re.S)
    return re.findall(r"^ +- (\S+)", section[1], re.M)


@pytest.mark.parametrize("behind", [OLDER, STATELESS])
@pytest.mark.parametrize("version", [OLDER, STATELESS])
def test_server_scenarios(world, version, behind):
    world.configure(fixture={"command": sys.executable, "args": ["-IS", str(HERE / "conformance_server.py"), behind]})
    env = {"PATH": f"{INSTALLED / 'conda' / 'bin'}{os.pathsep}{os.environ['PATH']}"}
    results = world.root / "results"
    with with_token(*world.run("hub", "--url", "fixture").stdout.splitlines()) as url:
        command = ["node", SUITE / "dist" / "index.js", "server", "--url", url, "--requirements", version]
        done = subprocess.run([*command, "-o", results], env=env, cwd=world.root, capture_output=True, timeout=120)

    faults, pairing = {}, f"{version}/{behind}/"
    for scenario in [*listed(SUITE / "requirements" / f"{version}.yaml"), *UNSCORED[version]]:
        reports = list(results.glob(f"server-{scenario}-2???-*/checks.json"))
        assert len(reports) == 1, (scenario, done.stdout[-3000:], done.stderr[-3000:])
        checks = json.loads(reports[0].read_text())
        bad = [(each["id"], each.get("errorMessage")) for each in checks if each["status"] in ("FAILURE", "WARNING")]
        if bad or not any(each["status"] == "SUCCESS" for each in checks):
            faults[pairing + scenario] = bad
    expected = {each for each in listed(HERE / "conformance-baseline.yml") if each.startswith(pairing)}
    assert faults.keys() == expected, json.dumps(faults, indent=1)
