"""A server's `http_headers_helper`: a shell command that prints headers as a JSON object."""

import re

from moorage.auth.errors import AccessError
from moorage.auth.oauth.issuer import ServerView
from moorage.auth.running import RunError, run
from moorage.domain.secrets import redact, secrets_in
from moorage.process.child import Program, Spawner, describe_exit
from moorage.wire.codec import decode

DEADLINE_SECONDS = 30
_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_LAST_WORDS = 300


async def run_header_command(spawner: Spawner, caller: ServerView) -> dict[str, str]:
    """Runs a server's command, and gives the headers that it prints. Raises AccessError."""
    definition, env, cwd = caller.definition, caller.env, caller.cwd
    argv = ("sh", "-c", definition.headers_helper or "")
    # Claude Code's names too, so that a script written for it works unchanged.
    about = {
        f"{prefix}_MCP_SERVER_{key}": value
        for prefix in ("MOORAGE", "CLAUDE_CODE")
        for key, value in (("NAME", definition.name), ("URL", definition.url or ""))
    }
    try:
        outcome = await run(spawner, Program("/bin/sh", argv, {**env, **about}, cwd, 0o077), b"", DEADLINE_SECONDS)
    except RunError as error:
        raise _failure(str(error)) from None
    if outcome.code:
        said = redact(outcome.errors.decode(errors="replace"), secrets_in(env, argv)).strip().rpartition("\n")[2]
        raise _failure(f"ended with {describe_exit(outcome.code)}" + (f" ({said[:_LAST_WORDS]})" if said else ""))
    try:
        printed = decode(outcome.output, dict[str, str])
    except ValueError:
        raise _failure('did not print a JSON object of strings, such as {"Authorization": "..."}') from None
    headers = {name.strip().lower(): value.strip() for name, value in printed.items()}
    for name, value in headers.items():
        if not _NAME.fullmatch(name):
            raise _failure("printed a header name that HTTP does not allow")
        if not value.replace("\t", " ").isprintable():
            raise _failure(f"printed a line break or control character in the header {name}")
    return headers


def _failure(what: str) -> AccessError:
    return AccessError(f"has no headers: its `http_headers_helper` {what}. Run that command in a shell to check it")
