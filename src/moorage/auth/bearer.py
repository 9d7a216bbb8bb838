"""Who may connect: the holder of a token, or of a JWT signed with a shared secret."""

import hashlib
import hmac
import os
import re

from msgspec import Struct

from moorage.domain.errors import InvalidInputError
from moorage.files.text import decode_text

_LARGEST_FILE = 4096
_SHORTEST_SECRET = 32
_DEFAULT_SKEW = 30


class OneToken(Struct, frozen=True, tag=True):
    """Admits the holder of one token, of which only the SHA-256 is kept."""

    digest: bytes

    def admits(self, token: bytes) -> bool:
        return hmac.compare_digest(hashlib.sha256(token).digest(), self.digest)


class SignedTokens(Struct, frozen=True, tag=True):
    """Admits the holder of a JWT that is signed with a shared secret."""

    secret: bytes
    issuer: str | None
    audience: str | None
    skew: int

    def __repr__(self) -> str:
        return f"SignedTokens(issuer={self.issuer!r}, audience={self.audience!r})"

    def admits(self, token: bytes) -> bool:
        """Whether a token is signed with HS256, is current, and names the issuer and audience that are asked for."""
        import jwt  # it loads `cryptography`, which only a listener for signed tokens should pay for

        try:
            whole = jwt.decode_complete(
                token,
                self.secret,
                algorithms=["HS256"],
                options={
                    "require": ["exp"],
                    "verify_aud": self.audience is not None,
                    "verify_iat": False,
                    "verify_jti": False,
                    "verify_sub": False,
                },
                audience=self.audience,
                issuer=self.issuer,
                leeway=self.skew,
            )
        except (jwt.PyJWTError, RecursionError):
            return False
        # PyJWT is more lenient than moorage about times that are not numbers, about padding and about extensions.
        are_times = all(type(whole["payload"].get(claim, 0)) in (int, float) for claim in ("nbf", "exp"))
        return are_times and not token.endswith(b"=") and "crit" not in whole["header"]


def bearer_token(authorization: str) -> bytes:
    """Takes the token out of an Authorization header. It is empty if the header has none."""
    scheme, _, token = authorization.encode(errors="surrogateescape").partition(b" ")
    return token.strip() if scheme.lower() == b"bearer" else b""


def one_token(prefix: str, path: str | None, digest: str | None) -> OneToken | None:
    """Reads the flags that name a token's file or its digest.

    `prefix` begins the names of the flags that gave these.
    """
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
    """Reads the flags for signed tokens. Raises InvalidInputError."""
    if len(secret := read_secret(f"{prefix}shared-secret-file", path)) < _SHORTEST_SECRET:
        raise InvalidInputError(
            f"The secret in {path} is under {_SHORTEST_SECRET} bytes. Make one with `openssl rand -hex 32`."
        )
    import jwt

    try:
        jwt.encode({}, secret, "HS256")
    except jwt.InvalidKeyError:  # or every token would be refused, with no word of why
        raise InvalidInputError(
            f"{path} holds a key of another kind, not a shared secret. Make one with `openssl rand -hex 32`."
        ) from None
    if skew is not None and skew < 0:
        raise InvalidInputError(f"{prefix}max-clock-skew-seconds must be zero or more.")
    return SignedTokens(secret, issuer, audience, _DEFAULT_SKEW if skew is None else skew)


def read_secret(flag: str, path: str) -> bytes:
    """Reads the secret in a small text file, without the space around it. Raises InvalidInputError."""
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
