"""Talking to a server's authorization server, through a short-lived process: the SDK would double the daemon's size."""

import marshal
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from msgspec import to_builtins

from moorage.auth.oauth.messages import OAuthAnswer, OAuthFailure, OAuthRequest, Step
from moorage.auth.running import RunError, run
from moorage.domain.settings import ServerDefinition
from moorage.home import library_path
from moorage.process.child import Program, Spawner, describe_exit
from moorage.wire.codec import decode

DEADLINE_SECONDS = 75


@dataclass(frozen=True)
class ServerView:
    """A server as one client sees it."""

    definition: ServerDefinition
    env: Mapping[str, str] = field(repr=False)
    cwd: str


class Issuers:
    """Runs each step of OAuth in a process of its own."""

    def __init__(self, home: Path, spawner: Spawner) -> None:
        self._home, self._spawner = home, spawner

    async def ask(self, caller: ServerView, step: Step) -> OAuthAnswer:
        """Runs one step for a server. A process that fails gives an answer with a `failure`."""
        # Isolated and on our own path, so that no module in a workspace can stand in for the library.
        path = [entry for entry in sys.path if os.path.isabs(entry)]
        # Collecting garbage would add a quarter to the time that the SDK takes to load.
        prepare = f"import gc, sys; gc.disable(); sys.path[:] = {path!a}"
        code = f"{prepare}; from moorage.auth.oauth.helper import main; main()"
        program = Program(sys.executable, (sys.executable, "-I", "-c", code), library_path(), "/", 0o077)
        server = caller.definition
        launcher = server.environment.launcher if server.environment else ()
        request = OAuthRequest(
            server.url or "",
            server.headers,
            server.oauth,
            launcher,
            dict(caller.env),
            caller.cwd,
            str(self._home),
            step,
        )
        try:
            # Not JSON, which cannot carry a variable or a path whose bytes are not text.
            outcome = await run(self._spawner, program, marshal.dumps(to_builtins(request)), DEADLINE_SECONDS)
            return decode(outcome.output, OAuthAnswer)
        except RunError as error:
            what = str(error)
        except ValueError:
            what = f"ended with {describe_exit(outcome.code)} and no answer"
        return OAuthAnswer(failure=OAuthFailure("unavailable", f"moorage's OAuth process {what}"))
