"""Which hosts and addresses a command may reach. Nothing here looks a name up or connects."""

import pytest

from moorage.sandbox.network.hosts import is_private, listed, normal, reachable


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("Example.TEST.", "example.test"),
        ("127.2", "127.0.0.2"),
        ("0x7f000002", "127.0.0.2"),
        ("2130706434", "127.0.0.2"),
        ("[0:0:0:0:0:0:0:1]", "::1"),
        ("::ffff:10.0.0.1", "10.0.0.1"),
    ],
)
def test_a_host_has_one_spelling(given, expected):
    assert normal(given) == expected


@pytest.mark.parametrize("given", ["", "a b", "a..b", "-x", "a\x1b[2J", "a\n", "*", "é.test", "fe80::1%lo", "a." * 200])
def test_what_is_no_host_is_refused(given):
    with pytest.raises(ValueError):
        normal(given)


@pytest.mark.parametrize(
    ("host", "hosts", "expected"),
    [
        ("a.test", {"A.test.": True}, True),
        ("a.test", {"a.test:443": True}, True),
        ("b.a.test", {"a.test": True}, None),
        ("a.test", {"*.a.test": True}, None),
        ("c.b.a.test", {"*.a.test": True}, True),
        ("a.test", {"**.a.test": True}, True),
        ("ba.test", {"**.a.test": True}, None),
        ("xn--9ca.test", {"é.test": False}, False),
        ("b.a.test", {"b.a.test": True, "*.a.test": False}, False),
        ("b.a.test", {"b.a.test": False, "*": True}, False),
        ("a.test", {"*": True}, True),
        ("10.0.0.1", {"*": True}, None),
        ("10.0.0.1", {"10.0.0.1": True}, True),
        ("10.0.0.1", {"10.*": False}, False),
        ("fd00::1", {"[fd00:0::1]": True}, True),
    ],
)
def test_lists(host, hosts, expected):
    assert listed(host, tuple(hosts.items())) is expected


@pytest.mark.parametrize(
    "address",
    [
        *("127.0.0.1", "127.9.9.9", "0.0.0.0", "10.1.2.3", "172.16.0.1", "192.168.1.1", "169.254.7.7", "100.64.0.1"),
        *("224.0.0.1", "::1", "::", "fe80::1", "fd00::1", "fec0::1", "::ffff:10.0.0.1", "64:ff9b::a00:1", "::a00:1"),
        "2002:a00:1::",
    ],
)
def test_a_name_leads_to_a_private_address_only_if_that_is_listed(address):
    address, everything = normal(address), (("*", True), ("a.test", True))
    assert is_private(address) and reachable([address], everything, lambda _: False) == []
    assert reachable([address], ((address, True),), lambda _: False) == [address]
    assert reachable([address], (), lambda each: each == address) == [address]
    assert reachable([address], ((address, False),), lambda _: True) == []


def test_public_addresses_are_reachable_unless_denied():
    public = ["11.1.1.1", "2600::1", "64:ff9b::b01:101"]
    assert reachable(["10.0.0.1", *public], (), lambda _: False) == public
    assert reachable(public, (("11.1.1.1", False),), lambda _: True) == public[1:]
