"""What moorage and its OAuth process say to each other: one order on stdin, one answer on stdout."""

from typing import Literal

from msgspec import Struct

from moorage.domain.settings import OAuthOptions


class Tokens(Struct, frozen=True):
    """Stored, so a new field needs a default."""

    access: str
    refresh: str | None
    issued_at: float
    expires_at: float | None
    document: str
    """The SDK's own form of these, with the client and the endpoints that a refresh needs."""

    def __repr__(self) -> str:
        return "Tokens()"


class Started(Struct, frozen=True):
    url: str
    state: str
    document: str
    """The SDK's pending authorization, with the PKCE verifier."""


class Start(Struct, frozen=True, tag=True):
    redirect: str
    scopes: tuple[str, ...]
    wanted_scopes: tuple[str, ...]
    challenge: str | None
    earlier: Tokens | None


class Finish(Struct, frozen=True, tag=True):
    started: Started
    address: str


class Refresh(Struct, frozen=True, tag=True):
    tokens: Tokens


class Revoke(Struct, frozen=True, tag=True):
    tokens: Tokens


Step = Start | Finish | Refresh | Revoke


class OAuthRequest(Struct, frozen=True):
    url: str
    headers: dict[str, str]
    options: OAuthOptions
    launcher: tuple[str, ...]
    """Empty for a server that is reached from this machine."""
    env: dict[str, str]
    cwd: str
    home: str
    step: Step


class Failure(Struct, frozen=True):
    kind: Literal["unavailable", "refused", "ended", "other"]
    """After "refused" a new login may help, and after "ended" nothing else will."""
    message: str


class Answer(Struct, frozen=True):
    started: Started | None = None
    tokens: Tokens | None = None
    revoked: bool = False
    failure: Failure | None = None
