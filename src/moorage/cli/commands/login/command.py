"""`moorage login [PROVIDER]`: stores an API key, for clients that start with no shell environment."""

import asyncio
import getpass
import os
import sys
from argparse import Namespace
from pathlib import Path

from moorage.auth.keychain import keychain
from moorage.cli.settings import read_config
from moorage.cli.ui.terminal import remark
from moorage.config.credentials import FILE_NAME, Login, read_logins, set_login
from moorage.config.load import Config
from moorage.config.providers import DEFAULT_MODELS
from moorage.domain.errors import ConfigError, InvalidInputError
from moorage.domain.secrets import redact
from moorage.files.text import decode_text
from moorage.home import find_home, prepare_home

_LONGEST_KEY = 16 * 1024
_PREFIXES = {"sk-ant-": "anthropic", "sk-or-": "openrouter", "sk-": "openai"}


def run(options: Namespace) -> int:
    home = Path(find_home())
    prepare_home(str(home))
    logins = read_logins(home)
    if options.remove and options.provider in logins:  # even if its entry has left the configuration
        return _remove(home, options.provider, logins[options.provider])
    config = read_config(options)
    provider = options.provider or config.defaults.provider
    if options.provider and (provider.startswith("sk-") or len(provider) >= 32) and not _is_known(config, provider):
        raise InvalidInputError(
            "That looks like a key, and arguments are visible to other users. "
            "Run `moorage login PROVIDER`, and give the key at the prompt or on stdin."
        )
    definition = config.provider(provider)
    if options.remove:
        return _remove(home, provider, logins.get(provider))
    is_open = not options.provider and provider in DEFAULT_MODELS
    key = _read_key("API key for OpenAI, Anthropic or OpenRouter" if is_open else f"API key for {provider}")
    if is_open:  # or one vendor's key would be sent to another
        provider = next((name for prefix, name in _PREFIXES.items() if key.startswith(prefix)), provider)
        definition = config.provider(provider)
    _store(home, provider, key, logins.get(provider))
    if definition.env_key and os.environ.get(definition.env_key, "").strip():
        remark(f"{definition.env_key} is set here, and is used in place of the stored key wherever it is set.")
    elif not definition.env_key and definition.has_key_header:
        remark(f"The configuration gives '{provider}' a key header, which is used in place of the stored key.")
    return 0


def _is_known(config: Config, provider: str) -> bool:
    try:
        config.provider(provider)
    except ConfigError:
        return False
    return True


def _read_key(prompt: str) -> str:
    try:
        is_typed = sys.stdin.isatty()
        text = (
            getpass.getpass(f"{prompt} (not shown): ")
            if is_typed
            else decode_text(sys.stdin.buffer.read(_LONGEST_KEY + 1), "The piped key")
        )
    except EOFError:
        text = ""
    key = text.strip()
    if not key:
        raise InvalidInputError("No key was given. Type it at the prompt, or pipe it to stdin.")
    if len(key) >= _LONGEST_KEY or not (key.isascii() and key.isprintable()) or " " in key:
        raise InvalidInputError("That is not an API key: a key is one word of ASCII. Give the key and nothing else.")
    return key


def _store(home: Path, provider: str, key: str, earlier: Login | None) -> None:
    try:
        login = Login(keyring=asyncio.run(keychain.store(f"{provider} in {str(home)!a}", key, os.environ)))
        place = "the keyring"
    except keychain.KeyringError as error:
        login = Login(key)
        place = f"{home / FILE_NAME}, which only you can read. No keyring took it: {redact(str(error), [key])}"
    set_login(home, provider, login)
    print(f"The key for '{provider}' is stored in {place}.")
    if earlier and earlier.keyring != login.keyring:
        _forget(earlier)


def _remove(home: Path, provider: str, login: Login | None) -> int:
    if login is None:
        print(f"No key is stored for '{provider}'.")
        return 0
    set_login(home, provider, None)
    if not _forget(login):
        return 1
    print(f"The key for '{provider}' is removed.")
    return 0


def _forget(login: Login) -> bool:
    if login.keyring:
        try:
            asyncio.run(keychain.forget(login.keyring, os.environ))
        except keychain.KeyringError as error:
            remark(f"The old key is no longer used, but is still in the keyring ({error}). Delete it there.")
            return False
    return True
