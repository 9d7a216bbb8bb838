"""A listener's token: the one that its flags name, or a generated one."""

import hashlib
import os
import secrets
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from moorage.auth.bearer import OneToken, one_token, signed_tokens
from moorage.domain.errors import InvalidInputError

Admits = Callable[[bytes], bool]
"""A check that says whether a bearer token is to be let in."""

_FLAGS = {
    "capability-token": ("--ws-token-file", "--ws-token-sha256"),
    "signed-bearer-token": ("--ws-shared-secret-file", "--ws-issuer", "--ws-audience", "--ws-max-clock-skew-seconds"),
}


def read_flags(options: Namespace) -> Admits | None:
    """Returns the check of tokens that the --ws- flags ask for, or None if they name no token."""
    for mode, flags in _FLAGS.items():
        for flag in flags:
            if getattr(options, flag[2:].replace("-", "_")) is not None and options.ws_auth != mode:
                raise InvalidInputError(f"{flag} needs --ws-auth {mode}.")
    if options.ws_auth == "signed-bearer-token":
        if (path := options.ws_shared_secret_file) is None:
            raise InvalidInputError("--ws-auth signed-bearer-token needs --ws-shared-secret-file.")
        terms = (options.ws_issuer, options.ws_audience, options.ws_max_clock_skew_seconds)
        return signed_tokens("--ws-", path, *terms).admits
    token = one_token("--ws-", options.ws_token_file, options.ws_token_sha256)
    return token.admits if token else None


@contextmanager
def generated_token(path: str) -> Iterator[Admits]:
    """Writes a new token to a private file, and yields the check for it.

    The token lasts for one run, so that whoever takes the port afterwards learns nothing from a client that calls.
    """
    token = secrets.token_hex(32).encode()
    with suppress(FileNotFoundError):
        os.unlink(path)
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(token + b"\n")
    try:
        yield OneToken(hashlib.sha256(token).digest()).admits
    finally:
        with suppress(OSError):
            os.unlink(path)
