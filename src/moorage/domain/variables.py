"""The environment variables that a server gets without asking."""

import re
from collections.abc import Mapping

_BASICS = "HOME LANG LC_ALL LOGNAME PATH SHELL TMPDIR TZ USER __CF_USER_TEXT_ENCODING"
_PROXIES = "ALL_PROXY HTTPS_PROXY HTTP_PROXY NO_PROXY all_proxy http_proxy https_proxy no_proxy NODE_USE_ENV_PROXY"
_CERTIFICATES = (
    "CURL_CA_BUNDLE GIT_SSL_CAINFO NODE_EXTRA_CA_CERTS NODE_USE_SYSTEM_CA PIP_CERT REQUESTS_CA_BUNDLE SSL_CERT_DIR "
    "SSL_CERT_FILE UV_NATIVE_TLS"
)
NETWORK_VARIABLES = tuple(f"{_PROXIES} {_CERTIFICATES}".split())
STANDARD_VARIABLES = (*_BASICS.split(), *NETWORK_VARIABLES)
"""Every server gets these. TERM is left out: a server has no terminal, and it would keep clients from sharing."""
MIRROR_VARIABLES = ("NPM_CONFIG_REGISTRY", "npm_config_registry", "PIP_INDEX_URL", "UV_DEFAULT_INDEX", "UV_INDEX_URL")
"""Where npx and uvx fetch servers from. One with a password in its address is not passed unasked."""

_AGENTS_OWN_DIRECTORY = re.compile(r".*/(codex-arg0\w+|codex-path)/?")
"""Codex puts its helpers on PATH: in a directory that ends with its process, and in one of its installation."""


def standard_variables(env: Mapping[str, str]) -> dict[str, str]:
    """Picks the variables that every server gets out of a client's environment."""
    standard = with_users_path({name: env[name] for name in STANDARD_VARIABLES if name in env})
    return standard | {name: env[name] for name in MIRROR_VARIABLES if "@" not in env.get(name, "@")}


def with_users_path(env: Mapping[str, str]) -> dict[str, str]:
    """Gives an environment whose PATH lacks what an agent added for itself, and has nothing twice.

    Either would keep clients from sharing a server.
    """
    directories = dict.fromkeys(env.get("PATH", "").split(":"))
    path = ":".join(each for each in directories if not _AGENTS_OWN_DIRECTORY.fullmatch(each))
    return {**env, "PATH": path} if path else dict(env)
