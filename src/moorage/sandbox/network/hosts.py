"""Which hosts and addresses a command may reach. Nothing here does I/O."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from fnmatch import fnmatchcase
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from socket import inet_aton

Hosts = tuple[tuple[str, bool], ...]
"""Patterns, each with True to allow and False to deny."""

OWN = ("localhost", "127.0.0.1", "::1")
"""These mean the thread's own localhost, and never the machine's."""

_NAME = re.compile(r"[a-z0-9_][a-z0-9_-]{0,62}(\.[a-z0-9_-]{1,63})*")
_LONGEST_NAME = 253
_NAT64 = ip_network("64:ff9b::/96")


def normal(host: str) -> str:
    """The one spelling of a name or address, so that no other gets past a rule. Raises ValueError if it is neither."""
    host = host.lower().removesuffix(".")
    if ":" in host and "%" not in host:
        address = IPv6Address(host.removeprefix("[").removesuffix("]"))
        return str(address.ipv4_mapped or address)
    if len(host) > _LONGEST_NAME or not _NAME.fullmatch(host):
        raise ValueError("that is no host name")
    with suppress(OSError):
        return str(IPv4Address(inet_aton(host)))  # the resolver takes 127.2 and 0x7f000002 for addresses too
    return host


def is_address(host: str) -> bool:
    with suppress(ValueError):
        return bool(ip_address(host))
    return False


def is_private(host: str) -> bool:
    """Whether this is an address that is not on the internet, such as a loopback, private or link-local one."""
    if not is_address(host):
        return False
    address = ip_address(host)
    if isinstance(address, IPv6Address):
        inside = IPv4Address(int(address) & 0xFFFFFFFF) if address in _NAT64 else None
        if carried := address.ipv4_mapped or address.sixtofour or inside:
            return is_private(str(carried))
        if address.is_site_local:
            return True
    return not address.is_global or address.is_multicast or address.is_reserved


def listed(host: str, hosts: Hosts) -> bool | None:
    """True if the host is allowed, False if it is denied, and None if it is not listed. Deny wins.

    A private address is allowed only by an entry of its own, and never by a wildcard.
    """
    matching = [(pattern, allows) for given, allows in hosts if _matches(host, pattern := _pattern(given))]
    if not all(allows for _, allows in matching):
        return False
    return any(pattern == host or not is_private(host) for pattern, _ in matching) or None


def matches(host: str, patterns: Iterable[str]) -> bool:
    return any(_matches(host, _pattern(each)) for each in patterns)


def reachable(addresses: Iterable[str], hosts: Hosts, was_approved: Callable[[str], bool]) -> list[str]:
    """Those of an allowed name's addresses to which a command may connect.

    Whoever owns a name chooses its addresses, and could point it at this machine or its network.
    """

    def is_reachable(address: str) -> bool:
        verdict = listed(address, hosts)
        return (not is_private(address) or was_approved(address)) if verdict is None else verdict

    return [address for address in addresses if is_reachable(address)]


def _pattern(given: str) -> str:
    text = given.strip().lower()
    if with_port := re.fullmatch(r"(\[.*\]|[^:]*):\d+", text):
        text = with_port[1]
    try:
        return normal(text.encode("idna").decode())
    except ValueError:
        return text.removesuffix(".")


def _matches(host: str, pattern: str) -> bool:
    """`*.example.com` is every name below that one, and `**.example.com` is the name itself too."""
    return fnmatchcase(host, pattern) or (pattern.startswith("**.") and fnmatchcase(host, pattern[3:]))
