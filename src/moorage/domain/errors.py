"""The errors that users see. Each message names the thing, the cause and the next step."""

MORE_MEMORY = "Free some memory, or raise the limit on it (`ulimit -v`, or a container's)"
_LESS_OR_MORE = f"{MORE_MEMORY} and run `moorage daemon stop`. Closing or compacting long threads helps too."
OUT_OF_MEMORY = f"moorage ran out of memory. {_LESS_OR_MORE}"
_NO_THREAD = f"moorage ran out of memory, or reached `ulimit -u`, and could not start a system thread. {_LESS_OR_MORE}"
_ENOMEM = 12  # on every system; the relay imports this module, and does without `errno`
_SQLITE_NO_MEMORY = ("SQLITE_NOMEM", "SQLITE_IOERR_NOMEM", "SQLITE_IOERR_SHMMAP")
_CANNOT_LOAD = ("failed to map segment", "cannot map zero-fill pages", "annot allocate memory")

_NO_ROLLOUT = "no rollout found for thread id "
"""Codex's words, by which its clients know this refusal, since it has no code of its own."""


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
    return out_of_memory(error) or f"Internal error ({type(error).__name__}); daemon.log {where} has the details"


def explained(error: BaseException) -> str:
    """Words any exception for a user. An expected one that came of a lack of memory would blame something else."""
    return out_of_memory(error) or (str(error) if isinstance(error, MoorageError) else internal_error(error))


def out_of_memory(error: BaseException) -> str | None:
    """Words the lack of memory that an exception stands for or was raised from, if there is one."""
    pending, seen = [error], set()
    while pending:
        if id(error := pending.pop()) in seen:
            continue
        seen.add(id(error))
        if isinstance(error, RuntimeError) and str(error) == "can't start new thread":
            return _NO_THREAD
        if (
            isinstance(error, MemoryError)
            or (isinstance(error, OSError) and error.errno == _ENOMEM)
            or getattr(error, "sqlite_errorname", None) in _SQLITE_NO_MEMORY
            or (isinstance(error, ImportError) and any(words in str(error) for words in _CANNOT_LOAD))
        ):
            return OUT_OF_MEMORY
        pending += filter(None, (error.__cause__, error.__context__))
        pending += error.exceptions if isinstance(error, BaseExceptionGroup) else ()
    return None


def for_a_person(refusal: str) -> str:
    """Rewords a refusal that is worded for Codex's clients."""
    if refusal.startswith(_NO_ROLLOUT):
        thread_id = refusal.removeprefix(_NO_ROLLOUT).partition(";")[0]
        return f"Thread {thread_id[-8:]} has been deleted, or never existed. `moorage threads` lists the others."
    return refusal
