"""`moorage daemon run --listen`. All that can be wrong is found here, before a running daemon is disturbed."""

import errno
import os
import re
import shlex
import socket
import time
from argparse import Namespace
from contextlib import ExitStack, closing
from ipaddress import ip_address
from typing import Any, NoReturn

from moorage.auth.bearer import OneToken, SignedTokens, one_token, signed_tokens
from moorage.cli.ui.terminal import remark
from moorage.client import launch, link
from moorage.daemon.http.listening import Listening
from moorage.daemon.http.tls import TlsFiles
from moorage.domain.errors import DaemonError, InvalidInputError

SocketAddress = tuple[socket.AddressFamily, tuple[Any, ...]]

_BACKLOG = 1024
_REPLACE_SECONDS = 100
_ASK_SECONDS = 1
_POLL_SECONDS = 0.002
"""Shorter than a relay's, which also waits for the lock."""
_NO_SUCH_ADDRESS = (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT)


def run_listening(home: str, options: Namespace) -> NoReturn:
    """Binds the address and becomes the daemon, in place of one that a client has started."""
    terms = str(prepare(home, options).hand_over())
    deadline, asked_at = time.monotonic() + _REPLACE_SECONDS, None
    while (now := time.monotonic()) < deadline:
        launch.run_in_foreground(home, terms)
        is_due = asked_at is None or now > asked_at + _ASK_SECONDS
        if is_due and (sock := link.connect_if_running(home, link.DaemonCaller("give-way"))):
            with closing(sock):
                if asked_at is None:
                    remark(f"A client has started a daemon in {home}. Replacing it when its turns end, or in a minute.")
            asked_at = now
        time.sleep(_POLL_SECONDS)
    raise DaemonError(f"The daemon in {home} has not given way. Run `moorage daemon stop` first.")


def prepare(home: str, options: Namespace) -> Listening:
    """Checks the flags for remote clients, and binds their address. Raises InvalidInputError."""
    host, port = read_address(options.listen)
    tokens, tls, places = _tokens(home, options), _tls(options), _look_up(host, port)
    addresses = [ip_address(place[0]) for _, place in places]
    if not (tls or options.no_tls or all(each.is_loopback for each in addresses)):
        raise InvalidInputError(
            f"On {_joined(host, port)} the network would see the token and every thread. "
            "Add --tls-cert and --tls-key, or --no-tls if a proxy or the network encrypts them."
        )
    fds, port = _bind(places, host, port)
    public = os.uname().nodename if any(each.is_unspecified for each in addresses) else host
    scheme = "https" if tls else "http"
    return Listening(fds, f"{scheme}://{_joined(host, port)}", f"{scheme}://{_joined(public, port)}", tokens, tls)


def read_address(text: str) -> tuple[str, int]:
    found = re.fullmatch(r"(?:\[([0-9a-fA-F:.]+(?:%[\w.-]+)?)\]|([\w.-]+)):([0-9]{1,5})", text.strip())
    if not found or int(found[3]) >= 1 << 16:
        raise InvalidInputError(
            "--listen takes HOST:PORT with no scheme, such as 127.0.0.1:4500, [::1]:4500, or 0.0.0.0:4500 for every "
            "address. Port 0 takes a free one."
        )
    return found[1] or found[2], int(found[3])


def _tokens(home: str, options: Namespace) -> OneToken | SignedTokens:
    terms = (options.issuer, options.audience, options.max_clock_skew_seconds)
    token = one_token("--", options.token_file, options.token_sha256)
    if options.shared_secret_file is not None:
        if token:
            raise InvalidInputError("Give either a token or --shared-secret-file, not both.")
        return signed_tokens("--", options.shared_secret_file, *terms)
    if any(each is not None for each in terms):
        raise InvalidInputError("--issuer, --audience and --max-clock-skew-seconds need --shared-secret-file.")
    if token is None:
        path = shlex.quote(os.path.join(home, "token"))
        raise InvalidInputError(
            f"--listen needs a token. Make one with `(umask 077; mkdir -p {shlex.quote(home)}; "
            f"openssl rand -hex 32 > {path})`, and add --token-file {path}."
        )
    return token


def _tls(options: Namespace) -> TlsFiles | None:
    if options.tls_cert is None:
        if options.tls_key is not None or options.tls_client_ca is not None:
            raise InvalidInputError("--tls-key and --tls-client-ca need --tls-cert.")
        return None
    if options.no_tls:
        raise InvalidInputError("Give either --tls-cert or --no-tls, not both.")
    files = TlsFiles.at(options.tls_cert, options.tls_key, options.tls_client_ca)
    files.context()
    return files


def _look_up(host: str, port: int) -> list[SocketAddress]:
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or "It is not a valid name"
        raise InvalidInputError(f"Cannot look up {host}: {cause}. Use a name or an address of this machine.") from None
    return list(dict.fromkeys((family, place) for family, _, _, _, place in found))


def _bind(places: list[SocketAddress], host: str, wanted: int) -> tuple[list[int], int]:
    """Listens on every address of a name, with one port for all, and returns the descriptors and that port.

    An address that this machine lacks is left out, as ::1 often is.
    """
    bound: list[socket.socket] = []
    port, code = wanted, 0
    with ExitStack() as stack:
        for family, (address, _, *rest) in places:
            takes_both = address == "::" and socket.has_dualstack_ipv6()
            try:
                sock = socket.create_server(
                    (address, port, *rest), family=family, backlog=_BACKLOG, dualstack_ipv6=takes_both
                )
            except OSError as error:
                if (code := error.errno or 0) not in _NO_SUCH_ADDRESS:
                    break
            else:
                bound.append(stack.enter_context(sock))
                port = sock.getsockname()[1]
        else:
            if bound:
                return [each.detach() for each in bound], port
    fix = "an address of this machine" if code in _NO_SUCH_ADDRESS else "another port, or 0 for any"
    busy = "End what listens there, or use" if code == errno.EADDRINUSE else "Use"
    raise InvalidInputError(f"Cannot listen on {_joined(host, wanted)}: {os.strerror(code)}. {busy} {fix}.")


def _joined(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
