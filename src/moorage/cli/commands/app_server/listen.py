"""Setting a listener up, and telling the user how to reach it."""

import asyncio
import os
import shlex
from argparse import Namespace
from contextlib import ExitStack, closing
from functools import partial
from ipaddress import ip_address

from moorage import home as files
from moorage.cli.commands.app_server import sockets, tokens
from moorage.cli.commands.app_server import upstream as lines
from moorage.cli.commands.app_server.server import Listener
from moorage.cli.connect.reach import reach_daemon
from moorage.cli.ui.terminal import remark
from moorage.client.link import DaemonCaller


def listen(options: Namespace) -> int:
    """Serves the address of --listen until a signal ends it, and returns the exit code."""
    home = files.find_home()
    address, admits = sockets.read_address(options.listen, home), tokens.read_flags(options)
    files.prepare_home(home)
    with ExitStack() as stack:
        if isinstance(address, str):
            sock = stack.enter_context(sockets.listening_on_path(address, home))
            notes = _describe_path(address)
        else:
            sock = stack.enter_context(sockets.listen_on_port(address))
            port, token_file = sockets.Port(*sock.getsockname()[:2]), None
            if admits is None:
                token_file = os.path.join(home, f"ws-{port.host}-{port.number}.token")
                admits = stack.enter_context(tokens.generated_token(token_file))
            notes = _describe_port(port, token_file)
        listener = Listener(admits, _opener(options, home, stack))
        asyncio.run(listener.serve(sock, lambda: remark("\n".join([*notes, ""]), end="")))
    return 0


def _opener(options: Namespace, home: str, stack: ExitStack) -> lines.Opener:
    """Returns the function that connects each client to the daemon, or to a moorage in this process.

    The daemon is reached once now, so that what stands in its way is reported at the start.
    """
    caller = DaemonCaller("app-server", options.profile, options.overrides)
    if sock := reach_daemon(caller, options.no_daemon):
        with closing(sock):
            return partial(lines.to_daemon, caller)
    from moorage.daemon.embedded import embedded  # the whole server, which other listeners never load

    return partial(lines.to_this_process, caller, stack.enter_context(embedded(home)))


def _describe_path(path: str) -> list[str]:
    notes = [f"listening on: unix://{path}", f"connect with: codex --remote {shlex.quote(f'unix://{path}')}"]
    if len(os.fsencode(path)) > sockets.LONGEST_PATH:
        notes[1] = "warning: Most clients cannot use so long a path. Give them a shorter symbolic link to it."
    return notes


def _describe_port(port: sockets.Port, token_file: str | None) -> list[str]:
    notes = [f"listening on: {port.url}", f"readyz: http{port.url[2:]}/readyz"]
    if token_file:
        remote = f"codex --remote {shlex.quote(port.url)} --remote-auth-token-env MOORAGE_TOKEN"
        notes += [f"token file: {token_file}", f"connect with: MOORAGE_TOKEN=$(cat {shlex.quote(token_file)}) {remote}"]
    if not ip_address(port.host).is_loopback:
        notes.append("warning: ws:// is not encrypted, so the network sees the token. Prefer 127.0.0.1 and `ssh -L`.")
    return notes
