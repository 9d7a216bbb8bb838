"""Outside programs, which `make interop` installs."""

import json
import subprocess
import sys
from contextlib import closing
from functools import cache
from pathlib import Path

import jsonschema
import pytest
from harness import MOORAGE
from interop.cluster import Cluster
from interop.postgres import Postgres
from interop.tap import Tap

NODE_MODULES = Path(__file__).parents[2] / ".interop" / "node_modules"
OFFLINE_CODEX = """\
check_for_update_on_startup = false
analytics.enabled = false
features = { daemon_auto_start = false, daemon_updates = false, apps = false, plugins = false, remote_plugin = false }
"""
RESPONSES = {  # those that are not named after the params of their request
    "account/logout": "LogoutAccountResponse",
    "config/batchWrite": "ConfigWriteResponse",
    "config/mcpServer/reload": "McpServerRefreshResponse",
    "config/value/write": "ConfigWriteResponse",
    "configRequirements/read": "ConfigRequirementsReadResponse",
}


@pytest.fixture(scope="session")
def program():
    def find(name):
        return str(
            next(path for path in (NODE_MODULES / ".bin" / name, Path(sys.executable).with_name(name)) if path.exists())
        )

    return find


@pytest.fixture(scope="session")
def native_codex():
    """The binary itself, which needs no Node."""
    return str(next(path for path in (NODE_MODULES / "@openai").rglob("codex") if path.is_file()))


@pytest.fixture(scope="session")
def codex_validator(tmp_path_factory, native_codex):
    """Finds one of the schemas that Codex generates for its app-server: the stable one, if there is one."""
    home = tmp_path_factory.mktemp("codex")
    (home / "config.toml").write_text(OFFLINE_CODEX)
    for flags in (["--out", home / "stable"], ["--out", home / "experimental", "--experimental"]):
        command = [native_codex, "app-server", "generate-json-schema", *flags]
        subprocess.run(command, env={"HOME": home, "CODEX_HOME": home}, check=True, capture_output=True)

    @cache
    def find(name, kinds=("stable", "experimental")):
        path = next(path for kind in kinds for path in (home / kind).rglob(f"{name}.json"))
        return jsonschema.Draft7Validator(json.loads(path.read_text()))

    return find


@pytest.fixture(scope="session")
def codex_schema(codex_validator):
    """Checks a value against the schema of that name."""
    return lambda name, value: codex_validator(name).validate(value)


@pytest.fixture(scope="session")
def codex_frame(codex_validator, codex_schema):
    """Checks a frame of the server's. A reply needs the method of the request that it answers."""
    requests = [each["properties"] for each in codex_validator("ClientRequest", ("experimental",)).schema["oneOf"]]
    params = {each["method"]["enum"][0]: each.get("params", {}).get("$ref", "").rpartition("/")[2] for each in requests}

    def check(frame, answers=None):
        if "method" in frame:
            codex_schema("ServerRequest" if "id" in frame else "ServerNotification", frame)
        elif "error" in frame:
            codex_schema("JSONRPCError", frame)
        else:
            codex_schema("JSONRPCResponse", frame)
            if not answers.startswith("moorage/"):
                name = RESPONSES.get(answers) or params[answers].removesuffix("Params") + "Response"
                codex_schema(name, frame["result"])

    return check


@pytest.fixture
def tap(tmp_path_factory, codex_frame):
    """Give a client `tap.executable` or `tap.websocket(url)`, and end the test with `tap.check()`."""
    with closing(Tap(tmp_path_factory.mktemp("tap"), MOORAGE, codex_frame)) as tap:
        yield tap


@pytest.fixture(scope="session")
def postgres():
    with closing(Postgres()) as server:
        yield server


@pytest.fixture
def cluster(tmp_path, model, postgres):
    with closing(Cluster(tmp_path.resolve(), model, postgres.new_database())) as cluster:
        yield cluster
