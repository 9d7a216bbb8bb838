"""The keys of an entry with a `url`: its address, its headers and its login."""

import base64
import re
from collections.abc import Mapping
from urllib.parse import unquote, urlsplit

from msgspec.structs import replace

from moorage.config.table import Table
from moorage.domain.settings import OAuthOptions, ServerDefinition

_HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_UNSENDABLE = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")
_TOKEN = re.compile(r"[!-~]+")
_SET_BY_TRANSPORT = ("content-length", "transfer-encoding", "mcp-session-id")


def with_http(server: ServerDefinition, entry: Table, login: OAuthOptions, env: Mapping[str, str]) -> ServerDefinition:
    """Adds an entry's address, headers and login to a server.

    `login` has what the top of the configuration says for every server.
    """
    _refuse_inline(entry, "bearer_token")
    url, headers = _without_password(_address(entry, "url"))
    for name, value in entry.mapping("http_headers").items():
        key = _header_name(entry, "http_headers", name)
        if _UNSENDABLE.search(value.strip()):
            raise entry.error("http_headers", f"has a line break or a control character in {name}. Remove it.")
        headers[key] = value.strip()
    for name, variable in entry.mapping("env_http_headers").items():
        key = _header_name(entry, "env_http_headers", name)
        headers[key] = _value_of(entry, "env_http_headers", variable, env)
    if variable := entry.text("bearer_token_env_var") or "":
        headers["authorization"] = f"Bearer {_token(entry, variable, env)}"
    helper = (entry.text("http_headers_helper") or "").strip()
    return replace(server, url=url, headers=headers, headers_helper=helper or None, oauth=_oauth(entry, login, env))


def read_login_defaults(root: Table) -> OAuthOptions:
    return OAuthOptions(
        store=root.choice("mcp_oauth_credentials_store", ("auto", "keyring", "file"), "auto"),
        callback_port=_port(root, "mcp_oauth_callback_port"),
    )


def _refuse_inline(table: Table, key: str) -> None:
    if key in table:
        fix = table.example(f"{key}_env_var", "NAME", instead_of=key)
        raise table.error(key, f"would keep a secret in the file. Export it, and write {fix}.")


def _address(entry: Table, key: str) -> str:
    url = (entry.text(key) or "").strip()
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or _UNSENDABLE.search(url) or re.search(r"\s", url):
        raise entry.error(key, "must be an address that begins with https:// or http://, and has no spaces.")
    return parts.scheme + url[len(parts.scheme) :]


def _without_password(url: str) -> tuple[str, dict[str, str]]:
    """Moves a URL's user and password to a header, since the address is shown and logged."""
    userinfo, at, _ = urlsplit(url).netloc.rpartition("@")
    if not at:
        return url, {}
    user, _, password = userinfo.partition(":")
    credentials = base64.b64encode(f"{unquote(user)}:{unquote(password)}".encode()).decode()
    return url.replace(f"{userinfo}@", "", 1), {"authorization": f"Basic {credentials}"}


def _header_name(entry: Table, key: str, written: str) -> str:
    name = written.strip().lower()
    if not _HEADER_NAME.fullmatch(written.strip()):
        raise entry.error(key, "has a name that no header can have. Use letters, digits and -, without the colon.")
    if name in _SET_BY_TRANSPORT:
        raise entry.error(key, f"has {name}, which moorage sets itself. Remove it.")
    return name


def _value_of(entry: Table, key: str, written: str, env: Mapping[str, str]) -> str:
    variable = _variable(written)
    if variable not in env:
        # People paste the secret where its variable's name belongs.
        if not re.fullmatch(r"[A-Z_][A-Z0-9_]*|[A-Za-z_]{1,30}\d?", variable) or re.fullmatch(
            "[A-Z0-9]{20,}", variable
        ):
            raise entry.error(key, "names a variable, which is not set. Give the variable's name, not its value.")
        raise entry.error(key, f"names {variable}, which is not set. Export it where the client starts.")
    value = env[variable].strip()
    if not value:
        raise entry.error(key, f"names {variable}, which is empty. Give it a value where the client starts.")
    if _UNSENDABLE.search(value):
        raise entry.error(
            key,
            f"names {variable}, whose value is invalid: it has a line break, a control character or bytes that are "
            "not text. Export it again.",
        )
    return value


def _variable(written: str) -> str:
    """Gives a variable's bare name, since people also write $NAME and ${NAME}."""
    return written.strip().removeprefix("$").removeprefix("{").removesuffix("}")


def _token(entry: Table, variable: str, env: Mapping[str, str]) -> str:
    token = re.sub(r"(?i)^bearer +", "", _value_of(entry, "bearer_token_env_var", variable, env))
    if not _TOKEN.fullmatch(token):
        raise entry.error(
            "bearer_token_env_var",
            f"names {_variable(variable)}, whose value is invalid: a token is ASCII without spaces. Export it again.",
        )
    return token


def _oauth(entry: Table, login: OAuthOptions, env: Mapping[str, str]) -> OAuthOptions:
    table = entry.table("oauth")
    _refuse_inline(table, "client_secret")
    secret = table.text("client_secret_env_var")
    return replace(
        login,
        client_id=(table.text("client_id") or "").strip() or None,
        client_secret=_value_of(table, "client_secret_env_var", secret, env) if secret else None,
        client_metadata_url=_address(table, "client_metadata_url") if "client_metadata_url" in table else None,
        issuer=_address(table, "issuer") if "issuer" in table else None,
        callback_url=_address(table, "callback_url") if "callback_url" in table else None,
        scopes=tuple(dict.fromkeys(scope for each in entry.texts("scopes") for scope in each.split())),
        resource=(entry.text("oauth_resource") or "").strip() or None,
        callback_port=_port(table, "callback_port") or login.callback_port,
    )


def _port(table: Table, key: str) -> int | None:
    written = str(table.values.get(key, 0))
    if not re.fullmatch("[0-9]{1,5}", written) or int(written) > 65535:
        raise table.error(key, f"must be a port, up to 65535. Write {table.example(key, 8765)}, or the like.")
    return int(written) or None
