"""The process that runs one step of the official SDK's OAuth client. It stores nothing."""

import asyncio
import marshal
import os
import sys
from contextlib import suppress
from dataclasses import replace
from typing import assert_never

import httpx2
from mcp.client import oauth
from msgspec import convert

from moorage import __version__
from moorage.auth.oauth.failures import DamagedTokensError, describe
from moorage.auth.oauth.messages import Finish, OAuthAnswer, OAuthRequest, Refresh, Revoke, Start, Started, Tokens
from moorage.auth.oauth.route import Route
from moorage.wire.codec import encode

_STEPS = oauth.OAuthSteps()


def main() -> None:
    request = convert(marshal.loads(sys.stdin.buffer.read()), OAuthRequest)
    try:
        answer = asyncio.run(_carry_out(request))
    except Exception as error:
        answer = OAuthAnswer(failure=describe(error, request))
    sys.stdout.buffer.write(encode(answer))
    sys.stdout.buffer.flush()
    os._exit(0)  # unloading the SDK would keep a call waiting


async def _carry_out(request: OAuthRequest) -> OAuthAnswer:
    match step := request.step:
        case Start():
            return OAuthAnswer(started=await _start(request, step))
        case Finish():
            pending = oauth.PendingAuthorization.model_validate_json(step.started.document)
            context = _context(request, pending.discovery.authorization_server.issuer)
            return OAuthAnswer(tokens=_ours(await _STEPS.finish_authorization(context, pending, step.address)))
        case Refresh():
            tokens = _theirs(step.tokens)
            return OAuthAnswer(
                tokens=_ours(await _STEPS.refresh(_context(request, tokens.authorization_server.issuer), tokens))
            )
        case Revoke():
            tokens = _theirs(step.tokens)
            return OAuthAnswer(
                revoked=await _STEPS.revoke(_context(request, tokens.authorization_server.issuer), tokens)
            )
        case _:
            assert_never(step)


async def _start(request: OAuthRequest, step: Start) -> Started:
    options, earlier, challenge = request.options, None, None
    with suppress(DamagedTokensError):  # a new login is the way out of that
        earlier = _theirs(step.earlier) if step.earlier else None
    if step.challenge:
        refusal = httpx2.Response(401, headers={b"WWW-Authenticate": step.challenge.encode()})
        challenge = oauth.Challenge.from_response(refusal, request.url)
    discovery = await _STEPS.discover(replace(_context(request), challenge=challenge, tokens=earlier))
    server = discovery.authorization_server
    # The server names its issuer, and must not be able to send a configured client's secret to a new one.
    if earlier and earlier.client and earlier.client.client_id == options.client_id and not options.issuer:
        before = earlier.authorization_server.issuer
        if not _is_same(before, server.issuer):
            raise oauth.OAuthError(f"The server now names {server.issuer}, not {before}", reason="issuer_changed")

    # A client that the user registered has the address they gave. Otherwise each issuer gets its own (RFC 9700).
    is_fixed = bool(options.client_id or (options.client_metadata_url and server.client_id_metadata_document_supported))
    context = _context(request, server.issuer)
    settings = replace(
        context.settings,
        scopes=step.scopes or options.scopes or None,
        redirect_uri=step.redirect if is_fixed or options.callback_url else step.redirect + "/{issuer_hash}",
        allow_fixed_redirect_uri=True,
    )
    context = replace(context, settings=settings)
    if not step.scopes:  # scopes that the user names are final, which is the way past one that the issuer refuses
        context = replace(context, challenge=challenge, tokens=earlier, additional_scopes=step.wanted_scopes)
    scopes = await _STEPS.select_scopes(context, discovery)
    client = await _STEPS.get_client(context, discovery, scopes)
    pending = await _STEPS.start_authorization(context, discovery, client, scopes)
    return Started(pending.url, pending.state, pending.model_dump_json())


def _context(request: OAuthRequest, issuer: str | None = None) -> oauth.StepContext:
    """Builds the SDK's context for a step. `issuer` is known after discovery."""
    options, client = request.options, None
    if issuer and options.issuer and not _is_same(issuer, options.issuer):
        raise oauth.AuthorizationRequiredError("It is from another issuer than `oauth.issuer`")
    if options.client_id and issuer:
        client = oauth.RegisteredClient(issuer=issuer, client_id=options.client_id, client_secret=options.client_secret)
    return oauth.StepContext(
        server_url=request.url,
        settings=oauth.ServerSettings(client=client, issuer=options.issuer, resource=options.resource),
        client_name="moorage",
        client_metadata_url=options.client_metadata_url,
        http_client_factory=lambda: httpx2.AsyncClient(
            transport=Route(request), trust_env=False, headers={"user-agent": f"moorage/{__version__}"}
        ),
    )


def _is_same(issuer: str, other: str) -> bool:
    return issuer.rstrip("/") == other.rstrip("/")


def _ours(tokens: oauth.Tokens) -> Tokens:
    document = tokens.model_dump_json(exclude={"extra"})
    return Tokens(tokens.access_token, tokens.refresh_token, tokens.issued_at, tokens.expires_at, document)


def _theirs(tokens: Tokens) -> oauth.Tokens:
    try:
        return oauth.Tokens.model_validate_json(tokens.document)
    except ValueError:
        raise DamagedTokensError from None
