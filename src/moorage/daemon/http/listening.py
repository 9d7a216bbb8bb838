"""What `daemon run --listen` hands to the daemon, once it has checked its options and bound the address."""

import os
from typing import Self

import msgspec

from moorage.auth.bearer import OneToken, SignedTokens
from moorage.daemon.http.tls import TlsFiles
from moorage.domain.errors import InvalidInputError


class Listening(msgspec.Struct, frozen=True):
    """The sockets of the remote address, and who may use them."""

    fds: list[int]
    url: str
    public_url: str
    """With the machine's name in place of an address that stands for all."""
    tokens: OneToken | SignedTokens
    tls: TlsFiles | None

    def hand_over(self) -> int:
        """Writes these settings to a pipe, which others cannot read as they could a command line, for `take_over`."""
        reading, writing = os.pipe()
        data = msgspec.msgpack.encode(self)
        os.set_blocking(writing, False)
        written = os.write(writing, data)
        os.close(writing)
        if written < len(data):
            raise InvalidInputError("The values of --issuer and --audience are too long. Shorten them.")
        for fd in (reading, *self.fds):
            os.set_inheritable(fd, True)
        return reading

    @classmethod
    def take_over(cls, reading: int) -> Self:
        with open(reading, "rb") as pipe:
            listening = msgspec.msgpack.decode(pipe.read(), type=cls)
        for fd in listening.fds:
            os.set_inheritable(fd, False)
        return listening
