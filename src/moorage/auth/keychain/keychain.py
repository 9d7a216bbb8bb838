"""The system's keyring, reached through a short-lived process.

The library is slow to import, blocks on unlock dialogs, and finds the user's session in the environment of its own
process, which has to be the client's and not the daemon's.
"""

import asyncio
import os
import sys
from collections.abc import Mapping
from contextlib import suppress

from moorage.config.credentials import KeyringEntry
from moorage.wire.codec import decode, encode

DEADLINE_SECONDS = 30.0


class KeyringError(Exception):
    """The keyring is missing or locked, or did not do what was asked."""


async def check(env: Mapping[str, str]) -> None:
    """Checks that there is a keyring, without unlocking it. Raises KeyringError."""
    await _ask(env, action="check")


async def store(account: str, key: str, env: Mapping[str, str]) -> KeyringEntry:
    return KeyringEntry(await _ask(env, action="store", account=account, key=key), account)


async def replace(entry: KeyringEntry, key: str, env: Mapping[str, str]) -> None:
    await _ask(env, action="replace", account=entry.account, backend=entry.backend, key=key)


async def fetch(entry: KeyringEntry, env: Mapping[str, str]) -> str:
    return await _ask(env, action="fetch", account=entry.account, backend=entry.backend)


async def forget(entry: KeyringEntry, env: Mapping[str, str]) -> None:
    await _ask(env, action="forget", account=entry.account, backend=entry.backend)


async def _ask(env: Mapping[str, str], **request: str) -> str:
    # Isolated and on our own path, so that no module in a workspace can stand in for the library.
    path = [entry for entry in sys.path if os.path.isabs(entry)]
    code = f"import sys; sys.path[:] = {path!a}; from moorage.auth.keychain.helper import main; main()"
    pipe, null = asyncio.subprocess.PIPE, asyncio.subprocess.DEVNULL
    try:
        helper = await asyncio.create_subprocess_exec(
            sys.executable, "-I", "-c", code, stdin=pipe, stdout=pipe, stderr=null, env=dict(env), cwd="/"
        )
    except (OSError, ValueError) as error:
        raise KeyringError(f"its helper did not start: {error}") from None
    try:
        async with asyncio.timeout(DEADLINE_SECONDS):
            out, _ = await helper.communicate(encode(request))
        answer = decode(out, dict[str, str])
    except TimeoutError:
        raise KeyringError(f"it did not answer in {DEADLINE_SECONDS:g} s") from None
    except ValueError:
        raise KeyringError("its helper ended without an answer") from None
    finally:
        if helper.returncode is None:
            with suppress(ProcessLookupError):
                helper.kill()
            await helper.wait()
    if "error" in answer:
        raise KeyringError(answer["error"])
    return answer["value"]
