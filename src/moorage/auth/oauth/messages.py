"""What moorage and its OAuth process say to each other: one request on stdin, one answer on stdout."""

from typing import Literal

from msgspec import Struct

from moorage.domain.settings import OAuthOptions


class Tokens(Struct, frozen=True):
    """A login's tokens. They are stored, so a new field needs a default."""

    access: str
    refresh: str | None
    issued_at: float
    expires_at: float | None
    document: str
    """The SDK's own form of these, with the client and the endpoints that a refresh needs."""

    def __repr__(self) -> str:
        return "Tokens()"


class Started(Struct, frozen=True):
    """A login that waits for the user to visit `url`."""

    url: str
    state: str
    document: str
    """The SDK's pending authorization, with the PKCE verifier."""


class Start(Struct, frozen=True, tag=True):
    """Asks for the address at which the user logs in."""

    redirect: str
    scopes: tuple[str, ...]
    wanted_scopes: tuple[str, ...]
    challenge: str | None
    earlier: Tokens | None


class Finish(Struct, frozen=True, tag=True):
    """Asks for tokens, given the address that the browser came back to."""

    started: Started
    address: str


class Refresh(Struct, frozen=True, tag=True):
    """Asks for new tokens in place of these."""

    tokens: Tokens


class Revoke(Struct, frozen=True, tag=True):
    """Asks the issuer to revoke these tokens."""

    tokens: Tokens


Step = Start | Finish | Refresh | Revoke


class OAuthRequest(Struct, frozen=True):
    """One step, with all that the process needs to reach the server and its issuer."""

    url: str
    headers: dict[str, str]
    options: OAuthOptions
    launcher: tuple[str, ...]
    """Empty for a server that is reached from this machine."""
    env: dict[str, str]
    cwd: str
    home: str
    step: Step


class OAuthFailure(Struct, frozen=True):
    """Why a step failed."""

    kind: Literal["unavailable", "refused", "ended", "other"]
    """After "refused" a new login may help, and after "ended" nothing else will."""
    message: str


class OAuthAnswer(Struct, frozen=True):
    """The outcome of a step: the field for that step, or else `failure`."""

    started: Started | None = None
    tokens: Tokens | None = None
    revoked: bool = False
    failure: OAuthFailure | None = None
