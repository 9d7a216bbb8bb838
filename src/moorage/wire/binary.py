"""Reading the base64 in which clients and servers send files and images."""

import binascii

_URL_SAFE = bytes.maketrans(b"-_", b"+/")


def decode_base64(text: str, *, is_strict: bool) -> bytes:
    """Decodes base64 as programs write it: also as a data URL, URL-safe, in lines, or with no padding.

    Any other character is skipped, or with `is_strict`, refused. Raises ValueError.
    """
    letters = text.rpartition(";base64,")[2].encode("ascii").translate(_URL_SAFE, b"\r\n=")
    return binascii.a2b_base64(letters + b"=" * (-len(letters) % 4 if is_strict else 2), strict_mode=is_strict)
