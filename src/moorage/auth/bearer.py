"""Who may connect: the holder of a token, or of a JWT signed with a shared secret."""

import base64
import hashlib
import hmac
import json
import math
import os
import re
import time
from typing import Any

from msgspec import Struct

from moorage.domain.errors import InvalidInputError
from moorage.files.text import decode_text

_LARGEST_FILE = 4096
_SHORTEST_SECRET = 32
_DEFAULT_SKEW = 30


class OneToken(Struct, frozen=True, tag=True):
    digest: bytes

    def admits(self, token: bytes) -> bool:
        return hmac.compare_digest(hashlib.sha256(token).digest(), self.digest)


class SignedTokens(Struct, frozen=True, tag=True):
    secret: bytes
    issuer: str | None
    audience: str | None
    skew: int

    def __repr__(self) -> str:
        return f"SignedTokens(issuer={self.issuer!r}, audience={self.audience!r})"

    def admits(self, token: bytes) -> bool:
        """Nothing of a token is parsed until its signature is found right."""
        signed, _, signature = token.rpartition(b".")
        expected = base64.urlsafe_b64encode(hmac.digest(self.secret, signed, "sha256")).rstrip(b"=")
        if not hmac.compare_digest(signature, expected):
            return False
        try:
            header, claims = (json.loads(base64.urlsafe_b64decode(part + b"==")) for part in signed.split(b"."))
        except (ValueError, RecursionError):
            return False
        is_plain = isinstance(header, dict) and header.get("alg") == "HS256" and "crit" not in header
        return is_plain and isinstance(claims, dict) and self._is_current(claims) and self._is_for_us(claims)

    def _is_current(self, claims: dict[str, Any]) -> bool:
        start: Any = claims.get("nbf", 0)
        end: Any = claims.get("exp")
        are_times = all(type(each) in (int, float) and abs(each) < math.inf for each in (start, end))
        return are_times and bool(start - self.skew <= time.time() < end + self.skew)

    def _is_for_us(self, claims: dict[str, Any]) -> bool:
        audiences = claims["aud"] if isinstance(claims.get("aud"), list) else [claims.get("aud")]
        return self.issuer in (None, claims.get("iss")) and self.audience in (None, *audiences)


def bearer_token(authorization: str) -> bytes:
    """Empty if the header has none."""
    scheme, _, token = authorization.encode(errors="surrogateescape").partition(b" ")
    return token.strip() if scheme.lower() == b"bearer" else b""


def one_token(prefix: str, path: str | None, digest: str | None) -> OneToken | None:
    """`prefix` begins the names of the flags that gave these."""
    if path is not None and digest is not None:
        raise InvalidInputError(f"Give either {prefix}token-file or {prefix}token-sha256, not both.")
    if path is not None:
        token = read_secret(f"{prefix}token-file", path)
        if re.search(rb"[\x00-\x1f\x7f]", token):
            raise InvalidInputError(f"{path} must hold the token alone, as one line of text.")
        return OneToken(hashlib.sha256(token).digest())
    if digest is not None:
        if not (found := re.fullmatch(r"\s*([0-9a-fA-F]{64})(\s.*)?", digest, re.DOTALL)):
            raise InvalidInputError(
                f"{prefix}token-sha256 takes 64 hex digits, as `printf %s TOKEN | sha256sum` prints."
            )
        return OneToken(bytes.fromhex(found[1]))
    return None


def signed_tokens(prefix: str, path: str, issuer: str | None, audience: str | None, skew: int | None) -> SignedTokens:
    if len(secret := read_secret(f"{prefix}shared-secret-file", path)) < _SHORTEST_SECRET:
        raise InvalidInputError(
            f"The secret in {path} is under {_SHORTEST_SECRET} bytes. Make one with `openssl rand -hex 32`."
        )
    if skew is not None and skew < 0:
        raise InvalidInputError(f"{prefix}max-clock-skew-seconds must be zero or more.")
    return SignedTokens(secret, issuer, audience, _DEFAULT_SKEW if skew is None else skew)


def read_secret(flag: str, path: str) -> bytes:
    try:
        with open(os.path.expanduser(path), "rb") as file:
            data = file.read(_LARGEST_FILE + 1)
    except OSError as error:
        # The path is left out, in case the secret itself was given in its place.
        raise InvalidInputError(f"Cannot read the file given to {flag}: {error.strerror}. Check its path.") from None
    if len(data) > _LARGEST_FILE:
        raise InvalidInputError(f"{path} is over {_LARGEST_FILE} bytes. It must hold the secret alone.")
    if not (text := decode_text(data, path).strip()):
        raise InvalidInputError(f"{path} is empty. Fill it with `openssl rand -hex 32`.")
    return text.encode()
