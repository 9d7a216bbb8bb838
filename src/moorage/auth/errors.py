"""Why a request to an HTTP server cannot be given credentials."""

import shlex

from moorage.domain.errors import MoorageError
from moorage.domain.settings import ServerDefinition


class AccessError(MoorageError):
    """A server's requests cannot be given credentials.

    Its message continues "MCP server 'name' ...", and has no final full stop.
    """

    def in_full(self, name: str) -> MoorageError:
        return MoorageError(f"MCP server '{name}' {self}.")


class LoginNeededError(AccessError):
    """A server cannot be used until the user logs in."""

    def __init__(self, what: str, command: str) -> None:
        super().__init__(f"{what}. Run `{command}`")
        self.what = what


def no_keyring(cause: str) -> AccessError:
    return AccessError(
        f"cannot keep its login in the keyring: {cause}. "
        'Start or unlock one, or set `mcp_oauth_credentials_store = "file"`'
    )


def needs_login(name: str, what: str = "needs a login") -> AccessError:
    return LoginNeededError(what, login_command(ServerDefinition(name=name)))


def login_command(server: ServerDefinition) -> str:
    return f"moorage mcp login {shlex.quote(server.name)}" + (" --editor" if server.is_only_editors else "")
