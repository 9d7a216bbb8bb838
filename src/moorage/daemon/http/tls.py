"""The certificate of `daemon run --listen`. OpenSSL's errors name no file, so each is looked at in turn."""

import os
import ssl
import stat
from typing import NoReturn, Self

from msgspec import Struct

from moorage.domain.errors import InvalidInputError

_LARGEST_FILE = 4 << 20


class TlsFiles(Struct, frozen=True):
    """The absolute paths of the TLS files, as the bytes that the system has."""

    certificate: bytes
    key: bytes | None
    client_ca: bytes | None

    @classmethod
    def at(cls, certificate: str, key: str | None, client_ca: str | None) -> Self:
        def whole(path: str) -> bytes:
            return os.fsencode(os.path.abspath(os.path.expanduser(path)))

        return cls(whole(certificate), *(None if each is None else whole(each) for each in (key, client_ca)))

    def context(self) -> ssl.SSLContext:
        """Loads the files into a server's context. Raises InvalidInputError."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.minimum_version = ssl.TLSVersion.TLSv1_2
        self._load_chain(context)
        if self.client_ca:
            _load_certificates(context, "--tls-client-ca", self.client_ca)
            context.verify_mode = ssl.CERT_REQUIRED
        return context

    def _load_chain(self, context: ssl.SSLContext) -> None:
        certificate, key = os.fsdecode(self.certificate), os.fsdecode(self.key or self.certificate)
        _load_certificates(ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), "--tls-cert", self.certificate)
        if b"PRIVATE KEY-----" not in _read("--tls-key", self.key or self.certificate):
            raise InvalidInputError(f"{key} holds no private key in PEM. Give the key's file to --tls-key.")

        def refuse_to_ask() -> NoReturn:  # OpenSSL would wait for the passphrase at the terminal
            raise InvalidInputError(
                f"The key in {key} is encrypted, and a daemon cannot ask for its passphrase. "
                "Decrypt it with `openssl pkey -in KEY -out PLAIN`, and keep that file private."
            )

        try:
            context.load_cert_chain(certificate, key, refuse_to_ask)
        except ssl.SSLError as error:
            if error.reason in ("KEY_VALUES_MISMATCH", "KEY_TYPE_MISMATCH", "NO_CERTIFICATE_ASSIGNED"):
                raise InvalidInputError(
                    f"The key in {key} does not belong to the first certificate in {certificate}. "
                    "Give that certificate's key, and put the rest of the chain after it."
                ) from None
            raise InvalidInputError(
                f"Cannot use {certificate} with the key in {key}: {_cause(error)}. Check both with `openssl`."
            ) from None


def _load_certificates(context: ssl.SSLContext, flag: str, path: bytes) -> None:
    name = os.fsdecode(path)
    if b"CERTIFICATE-----" not in _read(flag, path):
        raise InvalidInputError(
            f"{name} holds no certificate in PEM. Give one to {flag}; `openssl x509 -inform der` converts from DER."
        )
    try:
        context.load_verify_locations(name)
    except ssl.SSLError as error:
        raise InvalidInputError(f"Cannot use the certificate in {name}: {_cause(error)}. Copy it again.") from None


def _read(flag: str, path: bytes) -> bytes:
    try:
        if stat.S_ISREG(os.stat(path).st_mode):
            with open(path, "rb") as file:
                if len(data := file.read(_LARGEST_FILE + 1)) <= _LARGEST_FILE:
                    return data
        cause = "It is not a regular file of up to 4 MiB"
    except OSError as error:
        cause = error.strerror or "It is unreadable"
    # The path is left out, in case the key itself was given in its place.
    raise InvalidInputError(f"Cannot read the file given to {flag}: {cause}. Check its path and its permissions.")


def _cause(error: ssl.SSLError) -> str:
    return (error.reason or "it is damaged").lower().replace("_", " ")
