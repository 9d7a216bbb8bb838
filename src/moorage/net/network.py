"""The proxy and the certificates that a client's environment asks for."""

import ipaddress
import os
import ssl
from collections.abc import Mapping
from functools import lru_cache
from urllib.parse import urlsplit

from moorage.domain.errors import ConfigError

CA_VARIABLES = ("CODEX_CA_CERTIFICATE", "SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")


def proxy_for(url: str, env: Mapping[str, str]) -> str | None:
    """Returns the proxy for a URL, if any. Loopback has none: a company's proxy cannot reach this machine."""

    def setting(name: str) -> str:
        return (env.get(name) or env.get(name.upper()) or "").strip()

    parts = urlsplit(url)
    proxy = setting(f"{parts.scheme}_proxy") or setting("all_proxy")
    exempt = ["localhost", "127.0.0.0/8", "::1", *setting("no_proxy").lower().replace(",", " ").split()]
    if not proxy or any(_covers(entry, parts.hostname or "", parts.port) for entry in exempt):
        return None
    if proxy.startswith("socks"):
        raise ConfigError("SOCKS proxies are not supported. Set HTTPS_PROXY to an HTTP proxy, or add to NO_PROXY.")
    return proxy if "://" in proxy else f"http://{proxy}"


def trust_for(env: Mapping[str, str]) -> ssl.SSLContext | None:
    """Returns a TLS context with the system's authorities and the client's, or None if the client names none."""
    named = [(name, env[name]) for name in CA_VARIABLES if env.get(name) and os.path.exists(env[name])]
    return _context(tuple((name, path, os.stat(path).st_mtime_ns) for name, path in named)) if named else None


def _covers(entry: str, host: str, port: int | None) -> bool:
    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False)
    except ValueError:
        domain = entry.removesuffix(f":{port}").lstrip("*.")
        return entry == "*" or host == domain or host.endswith(f".{domain}")


@lru_cache(maxsize=8)
def _context(sources: tuple[tuple[str, str, int], ...]) -> ssl.SSLContext:
    context = ssl.create_default_context()
    for name, path, _ in sources:
        try:
            context.load_verify_locations(**{"capath" if os.path.isdir(path) else "cafile": path})
        except OSError as error:
            raise ConfigError(f"{name} names {path}, which cannot be read as PEM certificates: {error}") from None
    return context
