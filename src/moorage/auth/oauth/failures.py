"""The SDK's OAuth errors, worded for someone who has a config.toml and not its Python API."""

from urllib.parse import parse_qs

from mcp.client import oauth

from moorage.auth.oauth.messages import Finish, OAuthFailure, OAuthRequest, Refresh, Revoke
from moorage.domain.errors import MoorageError
from moorage.domain.secrets import redact
from moorage.wire.codec import decode_any

_LONGEST_QUOTE = 200
_TOKEN_INSTEAD = "If the server takes a token, set `bearer_token_env_var`"
_ADVICE = {
    "access_denied": "Log in again, and allow access",
    "client_rejected": "Check `oauth.client_id` and `oauth.client_secret_env_var`",
    "insecure_server_url": "Use an https `url`",
    "issuer_changed": "If `oauth.client_id` is registered there, set `oauth.issuer` to it",
    "metadata_not_found": f"Check its `url`. {_TOKEN_INSTEAD}",
    "network_error": "Check the network, and the proxy and certificate variables",
    "pkce_not_advertised": _TOKEN_INSTEAD,
    "registration_refused": "Register a client with the service, and set `oauth.client_id`",
    "resource_mismatch": "Check its `url`, or set `oauth_resource`",
}


class DamagedTokensError(Exception):
    """The SDK cannot read what was stored."""


def describe(error: Exception, request: OAuthRequest) -> OAuthFailure:
    """Turns an exception of the SDK into a failure that quotes no secret."""
    if isinstance(error, DamagedTokensError):
        return OAuthFailure("ended", "what is stored of it is damaged")
    if not isinstance(error, oauth.OAuthError):
        # Any other exception may quote a token.
        is_safe = isinstance(error, MoorageError) or type(error) is ValueError
        return OAuthFailure(
            "other", _tidy(str(error), request) if is_safe else f"the SDK raised {type(error).__name__}"
        )
    if isinstance(error, oauth.PreRegistrationRequiredError):
        address = error.redirect_uri.removesuffix(f"/{oauth.issuer_hash(error.issuer)}")
        return OAuthFailure(
            "other",
            f"{_tidy(error.issuer, request)} does not let clients register themselves. Register one there with a "
            f"redirect address such as {address}, then set `oauth.client_id` and that port as `oauth.callback_port`",
        )
    message = _tidy(str(error).partition(". ")[0], request)  # the rest is advice for programmers
    message = message[:1].lower() + message[1:]
    if detail := error.description or (str(error.__cause__ or "") if error.reason == "network_error" else ""):
        message += f" ({_tidy(detail, request)})"
    if isinstance(error, oauth.AuthorizationRequiredError):
        is_final = error.error_code == "invalid_grant" or error.reason == "no_refresh_token"
        return OAuthFailure("ended" if is_final else "refused", message)
    if advice := _ADVICE.get(error.reason):
        message += f". {advice}"
    return OAuthFailure("unavailable" if isinstance(error, oauth.OAuthUnavailableError) else "other", message)


def _tidy(text: str, request: OAuthRequest) -> str:
    """Makes a text fit to show, with secrets hidden, since some issuers quote the request in their errors."""
    printable = "".join(each if each.isprintable() else " " for each in redact(text, _secrets(request)))
    return " ".join(printable.split())[:_LONGEST_QUOTE].rstrip(".")


def _secrets(request: OAuthRequest) -> list[str]:
    found = [request.options.client_secret, *request.headers.values()]
    if isinstance(step := request.step, Finish):
        pending = decode_any(step.started.document)
        found += [pending["code_verifier"], pending["client"]["client_secret"]]
        found += parse_qs(step.address.partition("?")[2]).get("code", [])
    elif isinstance(step, Refresh | Revoke):
        client = decode_any(step.tokens.document)["client"] or {}
        found += [step.tokens.access, step.tokens.refresh, client.get("client_secret")]
    return [each for each in found if each]
