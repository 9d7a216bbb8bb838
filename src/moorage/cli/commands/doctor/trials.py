"""What `moorage doctor` tries in its own process: the model's settings, and one command in the sandbox."""

import asyncio
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from msgspec.structs import replace

from moorage.config.load import Config
from moorage.domain.errors import MoorageError, SandboxError
from moorage.domain.permissions import confines, in_force
from moorage.domain.secrets import bare_url, redact, secrets_in
from moorage.domain.settings import ClientContext, Sandbox
from moorage.home import library_path
from moorage.net.http import Http
from moorage.process.child import Program
from moorage.providers.factory import make_provider
from moorage.sandbox.confiner import Confined, Confiner
from moorage.sandbox.detect import PROBE_SECONDS, Backends
from moorage.sandbox.network.trial import what_is_missing
from moorage.sandbox.policy import Confinement

_ESCAPES = """\
import socket, sys
home, port = sys.argv[1], int(sys.argv[2])
for name, attempt in (
    ("read", lambda: open(home + "/readable").read()),
    ("write", lambda: open(home + "/written", "w")),
    ("connect", lambda: socket.create_connection(("127.0.0.1", port), 2)),
):
    try:
        attempt()
        print(name)
    except OSError:
        pass
print("done")
"""


class Finding(NamedTuple):
    """The outcome of one check, which is one line of doctor's report."""

    subject: str
    status: Literal["ok", "warning", "failed", "skipped", "ignored"]
    message: str


def check_model(config: Config, home: Path) -> Finding:
    """Checks that a request could be made: there is a model, an address and a key. It sends nothing."""
    settings = config.defaults
    try:
        definition = config.provider(settings.provider)
        make_provider(Http(), definition, settings.model, os.environ, home)
    except MoorageError as error:
        return Finding("model", "failed", str(error))
    url = os.environ.get(definition.env_base_url or "", "").strip() or definition.base_url
    address = redact(bare_url(url), secrets_in({}, ("", url)))
    key = f", with the key in {definition.env_key}" if os.environ.get(definition.env_key or "", "").strip() else ""
    return Finding("model", "ok", f"{settings.model} at '{definition.id}' ({address}) is configured{key}.")


def try_sandbox(config: Config | None, home: Path) -> Iterator[Finding]:
    """Runs a command that tries to leave the sandbox. With no configuration, the default settings are tried."""
    sandbox = in_force(config.defaults.sandbox) if config else Sandbox("workspace-write")
    if not confines(sandbox):
        yield Finding("sandbox", "warning", 'Commands are not confined. Set sandbox_mode = "workspace-write".')
        return
    client = ClientContext(cwd=os.getcwd(), env=dict(os.environ))
    try:
        (home / "run").mkdir(mode=0o700, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=home / "run") as spill, tempfile.TemporaryDirectory(dir=home) as hidden:
            confiner = Confiner(Backends(home / "run"), home, client, config, lambda: Path(spill))
            confinement = confiner.confinement(sandbox, client.cwd)
            assert confinement
            # The trial runs this Python, which a profile may hide.
            needed = (sys.prefix, sys.base_prefix)
            if unseen := [each for each in needed if not confinement.may_read(os.path.realpath(each))]:
                sandbox = replace(sandbox, paths=(*sandbox.paths, *((each, "read") for each in unseen)))
                confinement = confiner.confinement(sandbox, client.cwd) or confinement
            confined, escapes = _escapes(confiner, confinement, Path(hidden))
            closed = asyncio.run(confiner.why_git_stays_closed(confinement))
    except (SandboxError, OSError) as error:
        yield Finding("sandbox", "warning" if config and config.sandbox_backend == "none" else "failed", str(error))
        return
    if escapes:
        advice = 'Try another sandbox_backend, and until one holds set approval_policy = "untrusted".'
        yield Finding(
            "sandbox", "failed", f"Under {confined.backend}, a command could {' and '.join(escapes)}. {advice}"
        )
    else:
        mode = sandbox.mode + (f" under the profile {sandbox.profile}" if sandbox.profile else "")
        refused = "read or write moorage's home" + ("" if confinement.network else ", or open a connection")
        yield Finding("sandbox", "ok", f"{confined.backend}, {mode}: a trial command could not {refused}")
    yield from (Finding("sandbox", "warning", caveat) for caveat in confined.caveats)
    yield from (Finding("sandbox", "skipped", lack) for lack in confined.lacks)
    if closed:
        yield Finding("sandbox", "skipped", f"Git's data cannot be opened to a confined command: {closed}.")
    if not confinement.network and (missing := asyncio.run(what_is_missing(confined.backend, home, home / "run"))):
        yield Finding("network", "warning", missing)


def _escapes(confiner: Confiner, confinement: Confinement, hidden: Path) -> tuple[Confined, list[str]]:
    """Returns what a confined command could do and should not. All that it reaches for is made here for the purpose."""
    (hidden / "readable").touch()
    said: list[str] = []
    complaint = f"it did not finish in {PROBE_SECONDS:g} s"
    with socket.create_server(("127.0.0.1", 0)) as listener, suppress(subprocess.TimeoutExpired):
        argv = (sys.executable, "-IS", "-c", _ESCAPES, str(hidden), str(listener.getsockname()[1]))
        program = Program(argv[0], argv, library_path(), confinement.workspace, 0o077)
        confined = asyncio.run(confiner.wrap(program, confinement))
        ended = subprocess.run(
            confined.program.argv,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            env=confined.program.env,
            timeout=PROBE_SECONDS,
        )
        said, complaint = ended.stdout.split(), ended.stderr.strip().rpartition("\n")[2]
    if "done" not in said:
        raise SandboxError(
            f"A trial command failed under {confined.backend}: {complaint}. Try another sandbox_backend."
        )
    outcomes = {
        "read moorage's home": "read" in said,
        # A write may succeed on a stand-in for the directory, so only the file counts.
        "write outside its roots": (hidden / "written").exists(),
        "open a connection": "connect" in said and not confinement.network,
    }
    return confined, [what for what, happened in outcomes.items() if happened]
