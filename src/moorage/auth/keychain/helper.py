"""The process that talks to the keyring: one request on stdin, one answer on stdout."""

import json
import signal
import sys
from contextlib import redirect_stdout

SERVICE = "moorage"
_LIFETIME_SECONDS = 60
_SECURE_PRIORITY = 1


def main() -> None:
    signal.alarm(_LIFETIME_SECONDS)  # in case whoever waits for it is killed
    try:
        with redirect_stdout(sys.stderr):
            request = json.loads(sys.stdin.buffer.read())
            answer = {"value": _use(request) if "backend" in request else _choose(request)}
    except Exception as error:
        answer = {"error": " ".join(str(error).split()).rstrip(".") or type(error).__name__}
    json.dump(answer, sys.stdout)


def _choose(request: dict[str, str]) -> str:
    """The name of the backend that took the key, or would take one."""
    import keyring

    found = keyring.get_keyring()
    backend = getattr(found, "backends", [found])[0]
    if backend.priority < _SECURE_PRIORITY:
        raise LookupError("there is none")
    if request["action"] == "store":
        backend.set_password(SERVICE, request["account"], request["key"])
        if backend.get_password(SERVICE, request["account"]) != request["key"]:
            raise LookupError("it did not keep the key")
    return f"{type(backend).__module__}.{type(backend).__name__}"


def _use(request: dict[str, str]) -> str:
    # By name, since the library's own search obeys a file in the user's home that can name any code to load.
    from keyring.core import load_keyring

    backend = load_keyring(request["backend"])
    if request["action"] == "replace":
        backend.set_password(SERVICE, request["account"], request["key"])
        return ""
    key = backend.get_password(SERVICE, request["account"])
    if request["action"] == "fetch":
        if not key:
            raise LookupError("it has no such entry")
        return key
    if key:
        backend.delete_password(SERVICE, request["account"])
    return ""
