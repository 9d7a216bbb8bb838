"""The errors that users see. Each message names the thing, the cause and the next step."""


class MoorageError(Exception):
    """An expected failure, whose message is fit to show as it is."""


class InvalidInputError(MoorageError):
    """A request that is malformed, or not legal in the present state."""


class ConflictError(InvalidInputError):
    """A request that does not fit the thread as it is now. Programs go by `reason`."""

    def __init__(self, reason: str, message: str, facts: dict[str, int] | None = None) -> None:
        super().__init__(message)
        self.reason, self.facts = reason, facts or {}


class ConfigError(MoorageError):
    """Configuration that cannot be used."""


class NotFoundError(MoorageError):
    """The thread that was asked for does not exist."""


class OwnedElsewhereError(MoorageError):
    """Another process has the thread loaded."""


class StoreError(MoorageError):
    """The event log could not be read or written."""


class ServerError(MoorageError):
    """An MCP server could not start or could not answer."""


class ModelError(MoorageError):
    """The model's provider refused the request or could not be reached."""


class KeyRefusedError(ModelError):
    """The provider does not accept the key."""


class ContextOverflowError(ModelError):
    """The request does not fit the model's context."""


class SandboxError(MoorageError):
    """The sandbox cannot enforce what is asked of it."""


class DaemonError(MoorageError):
    """The daemon could not be started or reached."""


class TurnCancelledError(Exception):
    """The user answered a question with "cancel"."""


def internal_error(error: BaseException, where: str = "in moorage's home") -> str:
    """Words an unexpected exception for a user. Its own text may hold secrets, so only the log has that."""
    return f"Internal error ({type(error).__name__}); daemon.log {where} has the details"
