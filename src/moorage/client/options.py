"""The keyword arguments that several calls share, and their spelling on the wire."""

import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, Literal, TypedDict

from msgspec import Struct

from moorage.client.events import Approval, Decision, Decline

PathLike = str | os.PathLike[str]
Input = str | Sequence[str | Mapping[str, Any]]
"""A prompt, or its parts: text, and objects such as `{"type": "localImage", "path": "/tmp/a.png"}`."""
SandboxMode = Literal["read-only", "workspace-write", "danger-full-access"]
ApprovalPolicy = Literal["untrusted", "on-failure", "on-request", "never"]


class ClientInfo(Struct, frozen=True, omit_defaults=True):
    """How the client names itself to the server."""

    name: str
    version: str
    title: str | None = None


class ClientOptions(TypedDict, total=False):
    """The keyword arguments of `spawn` and `connect`: the client's name, its callbacks and its timeouts."""

    client_info: ClientInfo
    capabilities: Mapping[str, Any]
    on_approval: Callable[[Approval], Decision | Decline | Awaitable[Decision | Decline]] | Literal["manual"] | None
    on_request: Callable[[str, Mapping[str, Any]], Any] | None
    startup_timeout: float
    request_timeout: float | None
    shutdown_timeout: float


class ThreadOptions(TypedDict, total=False):
    """The keyword arguments that set a thread up. One that is None or left out is not sent."""

    cwd: PathLike | None
    model: str | None
    sandbox: SandboxMode | None
    approval_policy: ApprovalPolicy | None
    base_instructions: str | None
    developer_instructions: str | None
    worktree: bool | str | None
    """For a new thread or a fork: True for a git worktree of its own, or the name of one, which may exist."""
    config: Mapping[str, Any] | None
    extra: Mapping[str, Any] | None


def check_names(given: Mapping[str, object], shape: type) -> None:
    """Raises TypeError for an option that `shape` does not have, since a misspelt `sandbox` must not pass unseen."""
    if unknown := given.keys() - shape.__annotations__.keys():
        raise TypeError(f"There is no option {min(unknown)!r}. The options are {', '.join(shape.__annotations__)}.")


def check_timeouts(options: Mapping[str, object]) -> None:
    for name in ("startup_timeout", "request_timeout", "shutdown_timeout"):
        seconds = options.get(name, 0)
        if not (isinstance(seconds, int | float) or (seconds is None and name == "request_timeout")):
            raise TypeError(f"`{name}` must be a number of seconds, not {seconds!r:.100}.")


def checked_id(thread_id: object) -> str:
    if not isinstance(thread_id, str):
        raise TypeError(f"`thread_id` must be text, such as `thread.id`, not a {type(thread_id).__name__}.")
    return thread_id


def arguments(command: str, args: Sequence[str]) -> list[str]:
    if isinstance(args, str):
        raise TypeError('`args` must be a list, such as ["--no-daemon"].')
    return [command, *args]


def spelled(options: Mapping[str, Any], spell: Callable[[str], str]) -> dict[str, Any]:
    """Spells options as the wire has them. It leaves out what is None, and adds `extra` as it is."""
    given = {name: value for name, value in options.items() if value is not None}
    if "cwd" in given:
        given["cwd"] = absolute(given["cwd"])
    extra = given.pop("extra", {})
    return {**{spell(name): value for name, value in given.items()}, **extra}


def camel(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join(map(str.title, rest))


def kebab(name: str) -> str:
    return name.replace("_", "-")


def absolute(path: PathLike) -> str:
    return os.path.abspath(os.path.expanduser(path))


def parts(prompt: Input) -> list[Mapping[str, Any]]:
    """Returns a prompt as the wire's list of input parts."""
    given = [prompt] if isinstance(prompt, str | Mapping) else prompt
    return [{"type": "text", "text": part} if isinstance(part, str) else part for part in given]
