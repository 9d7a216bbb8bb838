"""Addresses and tokens, as the flags of `app-server` give them."""

import base64
import hashlib
import hmac
import json
import socket
import time

import pytest

from moorage.cli.args.grammar import parse
from moorage.cli.commands.app_server.sockets import Port, listen_on_port, listening_on_path, read_address
from moorage.cli.commands.app_server.tokens import read_flags
from moorage.domain.errors import InvalidInputError

SECRET = b"s" * 32


def admitting(mode, *flags):
    return read_flags(parse(["app-server", *["--ws-auth", mode] * bool(mode), *map(str, flags)]))


def signed(claims, header=None, secret=SECRET):
    def encode(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=")

    body = b".".join(encode(json.dumps(part).encode()) for part in (header or {"alg": "HS256"}, claims))
    return body + b"." + encode(hmac.digest(secret, body, "sha256"))


def test_addresses():
    assert read_address("ws://localhost:80/", "/h") == Port("127.0.0.1", 80)
    assert read_address("ws://[::1]:0", "/h").url == "ws://[::1]:0"
    assert read_address("unix:///a/b", "/h") == "/a/b"
    for url in ("off", "wss://127.0.0.1:1", "ws://127.0.0.1", "ws://name:1", "ws://127.0.0.1:65536", "ws://:1", "unix"):
        with pytest.raises(InvalidInputError, match="ws://"):
            read_address(url, "/h")


def test_what_is_in_the_way_is_left_alone(tmp_path):
    (tmp_path / "notes").write_text("mine")
    for name, cause in (("notes", "not a socket"), ("notes/below", "Cannot listen"), ("daemon.sock", "daemon's own")):
        with pytest.raises(InvalidInputError, match=cause), listening_on_path(str(tmp_path / name), str(tmp_path)):
            pass
    assert (tmp_path / "notes").read_text() == "mine"
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(InvalidInputError, match="in use"):
        listen_on_port(Port(*taken.getsockname()))


def test_a_socket_can_lie_at_a_long_path_in_a_new_directory(tmp_path):
    path = tmp_path / ("long" * 40) / "s"
    with listening_on_path(str(path), "/h"):
        assert path.is_socket() and path.parent.stat().st_mode & 0o777 == 0o700
    assert not path.exists()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
@pytest.mark.parametrize("text", ["t0ken", "t0ken\n", " t0ken \r\n\r\n"])
def test_a_token_file_as_people_save_it(tmp_path, text, encoding):
    (tmp_path / "token").write_bytes(text.encode(encoding))
    admits = admitting("capability-token", "--ws-token-file", tmp_path / "token")
    assert admits(b"t0ken") and not admits(b"t0ke")


def test_a_digest_as_sha256sum_prints_it():
    admits = admitting("capability-token", "--ws-token-sha256", hashlib.sha256(b"t0ken").hexdigest().upper() + "  -")
    assert admits(b"t0ken") and not admits(b"other")


def test_flags_that_would_leave_a_listener_weaker_than_meant_are_refused(tmp_path):
    for name, text in (("empty", "\n"), ("two", "hush\nhush"), ("short", "hush"), ("large", "hush" * 2000)):
        (tmp_path / name).write_text(text)
    for cause, *flags in (
        ("needs --ws-auth", None, "--ws-token-file", tmp_path / "short"),
        ("needs --ws-auth signed", "capability-token", "--ws-issuer", "me"),
        ("is empty", "capability-token", "--ws-token-file", tmp_path / "empty"),
        ("one line", "capability-token", "--ws-token-file", tmp_path / "two"),
        ("is over", "capability-token", "--ws-token-file", tmp_path / "large"),
        ("Cannot read", "capability-token", "--ws-token-file", "hush"),
        ("Cannot read", "capability-token", "--ws-token-file", ""),
        ("64 hex", "capability-token", "--ws-token-sha256", "hush"),
        ("not both", "capability-token", "--ws-token-sha256", "0" * 64, "--ws-token-file", tmp_path / "short"),
        ("needs --ws-shared", "signed-bearer-token"),
        ("under 32", "signed-bearer-token", "--ws-shared-secret-file", tmp_path / "short"),
    ):
        with pytest.raises(InvalidInputError, match=cause) as refusal:
            admitting(*flags)
        assert "hush" not in str(refusal.value)


def test_signed_tokens(tmp_path):
    (tmp_path / "secret").write_bytes(SECRET + b"\r\n")
    flags = ("--ws-shared-secret-file", tmp_path / "secret", "--ws-issuer", "me", "--ws-audience", "us")
    admits, now = admitting("signed-bearer-token", *flags, "--ws-max-clock-skew-seconds", 100), time.time()
    good = {"iss": "me", "aud": "us", "exp": now + 60}
    for change in (
        {},
        {"aud": ["them", "us"]},
        {"exp": now - 50},
        {"nbf": now + 50},
        {"iat": now + 999, "sub": 1, "jti": 1},
    ):
        assert admits(signed(good | change))
    changes = [{"exp": value} for value in (now - 101, None, str(now + 60), float("inf"), float("nan"))]
    changes += [{"nbf": now + 200}, {"iss": "you"}, {"iss": None}, {"aud": "thus"}, {"aud": []}, {"aud": {"us": 1}}]
    bad = [signed(good | change) for change in changes]
    bad += [signed(good, header) for header in ({"alg": "none"}, {"alg": "HS512"}, {"alg": "HS256", "crit": ["x"]})]
    bad += [signed(good, secret=b"x" * 32), signed([]), signed(good) + b"=", signed(good).rpartition(b".")[0] + b"."]
    assert [token for token in [*bad, SECRET, b""] if admits(token)] == []
    assert admitting("signed-bearer-token", *flags[:2])(signed(good | {"iss": "you", "aud": "them"}))
