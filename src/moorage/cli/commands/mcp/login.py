"""`moorage mcp login NAME` and `moorage mcp logout NAME`. Every process reads the same logins."""

import asyncio
import os
import re
import threading
from argparse import Namespace
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path

from moorage.auth.logins import Logins, PendingLogin
from moorage.auth.vault import LoginAddress, Vault
from moorage.cli.settings import read_config
from moorage.cli.ui.browser import open_browser
from moorage.cli.ui.progress import ProgressLine
from moorage.cli.ui.terminal import harmless, remark
from moorage.client import link
from moorage.client.conversation import Conversation, Message
from moorage.config.load import Config
from moorage.domain.errors import InvalidInputError, MoorageError
from moorage.domain.secrets import bare_url, redact, secrets_in
from moorage.domain.settings import ServerDefinition
from moorage.home import find_home, prepare_home
from moorage.process.child import Spawner

_WAIT_SECONDS = 600
_LONGEST_ADDRESS = 1 << 16
_AROUND_ADDRESS = re.compile(r"[\s\"'<>]|\x1b\[20[01]~")
"""Quotes, and the marks that some terminals put around pasted text."""


def login(options: Namespace) -> int:
    home = Path(find_home())
    config = _config(home, options)
    server = None if options.editor else config.servers.get(options.name)
    if server is None or server.command:
        server = _editors(home, config, options) or server
    if server is None and options.editor:
        raise InvalidInputError(
            f"No editor has given the running daemon an HTTP server named '{options.name}'. "
            "Open a thread in the editor, and run this again."
        )
    if server is None:
        raise _unknown(options.name, config.servers)
    asyncio.run(_log_in(home, server, options))
    _tell_daemon(home, options)
    return 0


def logout(options: Namespace) -> int:
    home = Path(find_home())
    asyncio.run(_log_out(home, options.name, _config(home, options).servers))
    _tell_daemon(home, options)
    return 0


async def _log_in(home: Path, server: ServerDefinition, options: Namespace) -> None:
    async with _logins(home) as logins:
        scopes = (options.scopes or "").replace(",", " ").split()
        with ProgressLine(f"Asking '{server.name}' how to log in"):
            pending = await logins.begin(
                server, dict(os.environ), scopes=scopes, timeout=_WAIT_SECONDS, cwd=os.getcwd()
            )
        is_opened = not options.no_browser and open_browser(pending.url)
        remark("A browser is opening. If it does not, go to:" if is_opened else "Open this address in a browser:")
        print(harmless(pending.url), flush=True)
        if _may_read_input(is_opened):
            remark("A browser on another machine ends on a page that does not load. Paste that page's address here.")
            threading.Thread(target=_read_pasted, args=(asyncio.get_running_loop(), pending), daemon=True).start()
        await pending.finished()
        file = logins.token_file(server)
        place = f"{file}, which only you can read" if file else "the keyring"
        print(harmless(f"Logged in to '{server.name}'. The tokens are stored in {place}."))


async def _log_out(home: Path, name: str, servers: Mapping[str, ServerDefinition]) -> None:
    server = servers.get(name) or ServerDefinition(name=name)  # tokens should not outlive an entry that was removed
    async with _logins(home) as logins:
        with ProgressLine(f"Logging out of '{name}'"):
            outcomes = await logins.log_out(server, dict(os.environ), os.getcwd())
    if not outcomes and name not in servers:
        raise _unknown(name, servers)
    if not outcomes:
        print(harmless(f"There is no login to '{name}'."))
    for outcome in outcomes:
        url = outcome.address.url
        where = "" if url == server.url else f" at {redact(bare_url(url), secrets_in({}, ('', url)))}"
        print(harmless(f"Logged out of '{name}'{where}.{' The tokens are revoked.' if outcome.revoked else ''}"))
        for warning in outcome.warnings:
            remark(f"warning: {warning}")


def _config(home: Path, options: Namespace) -> Config:
    prepare_home(str(home))
    return read_config(options)


def _editors(home: Path, config: Config, options: Namespace) -> ServerDefinition | None:
    """Gives an editor's server of that name, whose URL only the daemon has. One that waits for a login comes first."""

    def waits(server: ServerDefinition) -> bool:
        record = Vault(home, server.name, LoginAddress.of(server)).read()
        return bool(record.challenge) and (not record.identity or record.ended or bool(record.wanted_scopes))

    urls = _ask_daemon(home, options, "moorage/mcp/editorUrls").get("urls", [])
    servers = [config.for_editor(ServerDefinition(name=options.name, url=url)) for url in urls]
    return max(servers, key=waits, default=None)


def _unknown(name: str, servers: Mapping[str, ServerDefinition]) -> InvalidInputError:
    remote = ", ".join(each.name for each in servers.values() if each.url)
    advice = f"Those with a `url` are: {remote}." if remote else "Add it with `moorage mcp add NAME --url URL`."
    return InvalidInputError(f"No MCP server is named '{name}'. {advice}")


@asynccontextmanager
async def _logins(home: Path) -> AsyncIterator[Logins]:
    (home / "run").mkdir(mode=0o700, exist_ok=True)
    spawner = Spawner(home, home / "run")
    logins = Logins(home, spawner)
    try:
        yield logins
    finally:
        await logins.close()
        await spawner.close()


def _may_read_input(has_browser: bool) -> bool:
    """Says whether a pasted address may be read from stdin.

    A job in the background is stopped if it reads its terminal, and a script's input may be meant for others.
    """
    if not os.isatty(0):
        return not has_browser
    try:
        return os.tcgetpgrp(0) == os.getpgrp()
    except OSError:  # not the controlling terminal, so there is no job control
        return True


def _read_pasted(loop: asyncio.AbstractEventLoop, pending: PendingLogin) -> None:
    def deliver(line: str) -> None:
        if not any(pending.deliver(address) for address in _AROUND_ADDRESS.split(line)):
            remark("That is not the address that this login ends on. Copy all of it from the browser's address bar.")

    # Unbuffered, since a buffer's lock held by this thread would make Python's exit fail.
    with suppress(OSError, RuntimeError), open(0, "rb", buffering=0, closefd=False) as lines:
        while line := lines.readline(_LONGEST_ADDRESS):
            if line.strip():
                loop.call_soon_threadsafe(deliver, line.decode(errors="replace"))


def _tell_daemon(home: Path, options: Namespace) -> None:
    """Has a running daemon restart the server, so that it forgets a failed start at once.

    The daemon would notice the changed login at its next request in any case.
    """
    _ask_daemon(home, options, "moorage/mcp/restart")


def _ask_daemon(home: Path, options: Namespace, method: str) -> Message:
    """Gives the result of a request about this server, which is empty if no daemon answers."""
    with suppress(MoorageError):
        caller = link.DaemonCaller("app-server", options.profile, options.overrides)
        if not options.no_daemon and (sock := link.connect_if_running(str(home), caller)):
            with closing(sock):
                return Conversation(sock, "moorage-mcp-login").call(method, {"server": options.name})
    return {}
