"""One server as the pool reaches it: its launch, its credentials, its log, and how errors name it."""

import re
import shlex
from functools import cached_property

from moorage.domain.secrets import bare_url, redact, secrets_in
from moorage.home import server_log
from moorage.pool.context import PoolContext
from moorage.pool.key import Launch
from moorage.pool.runners.starter import Starter, package_of
from moorage.pool.server import executable
from moorage.pool.server.log import ServerLog
from moorage.wire.codec import valid_text

_STDERR_LINES = 15
_LINE_LENGTH = 400
_STACK_FRAME = re.compile(r"\s+at \S")


class ResolvedServer:
    """What all runs of one server have in common: its launch, its login, its log and the wording of its errors."""

    def __init__(self, launch: Launch, context: PoolContext) -> None:
        self.launch, self.context, self.name = launch, context, launch.name
        definition = launch.definition
        self.access = context.logins.access(definition, launch.client_env, launch.cwd) if definition.url else None
        self.log = ServerLog(server_log(str(context.home), self.name), self.secrets)
        self.starter: Starter | None = None
        """The starter of the latest start, if the server runs on this machine."""
        self._package = package_of(launch, context)

    def secrets(self) -> list[str]:
        return [*self._configured_secrets, *(self.access.secrets if self.access else ())]

    def fingerprint(self) -> str:
        """Returns a value that changes when the server's offer may have: with its program, or with the login."""
        if self.access:
            return self.access.identity()
        resolved = self.context.programs.remembered(self._package) if self._package else None
        program = resolved.program if resolved else None
        return "" if self.launch.definition.environment else executable.fingerprint(self.launch, program)

    def keep_program_fresh(self) -> None:
        if self._package:
            self.context.programs.keep_fresh(self._package)

    def hide_secrets(self, text: str) -> str:
        return valid_text(redact(text, self.secrets()))

    @property
    def command_line(self) -> str | None:
        return self._shown_line(self.launch.argv)

    @property
    def direct_line(self) -> str | None:
        """What the latest start ran in place of npx or uvx."""
        return self._shown_line(self.starter.direct or ()) if self.starter else None

    @property
    def directory(self) -> str:
        return self.starter.command.cwd if self.starter else self.launch.cwd

    @property
    def url(self) -> str | None:
        return (
            self.shown(url) if (url := self.launch.definition.url) and not self.launch.definition.is_editors else None
        )

    def shown(self, url: str) -> str:
        return self.hide_secrets(bare_url(url))

    def describe(self, what: str, stderr: bytes = b"") -> str:
        """Returns an error's text, with the facts that help to mend it. `what` continues "MCP server 'name' ..."."""
        environment = self.launch.definition.environment
        lines = [line[:_LINE_LENGTH] for line in self.hide_secrets(stderr.decode(errors="replace")).splitlines()]
        # Node and Java print the cause first, and their frames would push it out.
        last = [line for line in lines if line.strip() and not _STACK_FRAME.match(line)][-_STDERR_LINES:]
        facts = [
            ("url", self.url),
            ("command", self.command_line),
            ("runs", self.direct_line),
            ("environment", environment and environment.name),
            ("directory", None if self.access or environment else self.directory),
            ("note", self.starter and self.starter.note),
            ("log", self.log.path),
            *(("stderr", line) for line in last),
        ]
        details = "".join(f"\n  {label}: {value}" for label, value in facts if value)
        return valid_text(f"MCP server '{self.name}' {self.hide_secrets(what)}.{details}")

    def _shown_line(self, argv: tuple[str, ...]) -> str | None:
        return None if self.launch.definition.is_editors else shlex.join(map(self.hide_secrets, argv)) or None

    @cached_property
    def _configured_secrets(self) -> list[str]:
        url = self.launch.definition.url
        return [*self.launch.definition.secrets, *secrets_in(self.launch.env, ("", url) if url else self.launch.argv)]
