"""The app-server's requests that run a command outside any thread."""

import asyncio
from typing import Annotated
from weakref import WeakKeyDictionary

from msgspec import Meta

from moorage.config.load import Config
from moorage.domain.errors import InvalidInputError
from moorage.domain.ids import new_id
from moorage.domain.permissions import in_force
from moorage.domain.settings import SettingsChange
from moorage.fronts.appserver.connection import AppServerConnection, Method
from moorage.fronts.appserver.methods.config import current_config
from moorage.fronts.appserver.parse import params as parse
from moorage.host.client_command import ClientCommand, ExecSpec, Stream
from moorage.host.thread.settings import first, workspace
from moorage.wire.appserver import Id, Params, SandboxPolicy
from moorage.wire.mcp import JsonObject

MOST_COMMANDS = 64
DEFAULT_TIMEOUT_MS = 10_000
DEFAULT_OUTPUT_BYTES = 1 << 20
MOST_KEPT_BYTES = 4 << 20
"""The most of each stream in a reply, which must fit in a frame even if every byte needs escaping."""

_FLOOD_REST = 0.002

Word = Annotated[str, Meta(pattern=r"^[^\x00]*\Z")]
Cells = Annotated[int, Meta(ge=1, le=65_535)]


class Size(Params):
    rows: Cells
    cols: Cells


class Exec(Params):
    """The params of `command/exec`."""

    command: Annotated[tuple[Word, ...], Meta(min_length=1)]
    cwd: str | None = None
    env: dict[Annotated[str, Meta(pattern=r"^[^\x00=]+\Z")], Word | None] | None = None
    sandbox_policy: SandboxPolicy | None = None
    permission_profile: str | None = None
    process_id: Id | None = None
    timeout_ms: Annotated[int, Meta(ge=0, le=2**53)] | None = None
    disable_timeout: bool | None = None
    output_bytes_cap: Annotated[int, Meta(ge=0)] | None = None
    disable_output_cap: bool | None = None
    stream_stdin: bool | None = None
    stream_stdout_stderr: bool | None = None
    tty: bool | None = None
    size: Size | None = None


class ProcessRef(Params):
    process_id: Id


class Write(ProcessRef):
    delta_base64: bytes | None = None
    close_stdin: bool | None = None


class Resize(ProcessRef):
    size: Size


_running: WeakKeyDictionary[AppServerConnection, dict[str, ClientCommand]] = WeakKeyDictionary()


async def execute(connection: AppServerConnection, params: Exec) -> JsonObject:
    """Runs a command to its end. A client that leaves cancels its requests, and that ends the command."""
    _check(params)
    running, name = _running.setdefault(connection, {}), params.process_id or new_id()
    if name in running:
        raise InvalidInputError(f"A command with processId {name!r} is already running. Choose another id.")
    if len(running) >= MOST_COMMANDS:
        raise InvalidInputError(f"{MOST_COMMANDS} commands are already running. Wait for one, or terminate it.")
    size, output = params.size or Size(rows=24, cols=80), _Output(connection, params)
    try:
        command = connection.host.command(
            has_input=bool(params.stream_stdin), terminal=(size.rows, size.cols) if params.tty else None
        )
    except OSError as error:
        raise InvalidInputError(f"The command could not start: {error.strerror}") from None
    running[name] = command
    try:
        config = await current_config(connection)
        code = await command.run(
            _exec_spec(connection, config, params), config, connection.client, output.take, connection.warn
        )
    finally:
        del running[name]
        command.close()
    return {"exitCode": code, **output.kept()}


async def write(connection: AppServerConnection, params: Write) -> JsonObject:
    if params.delta_base64 is None and not params.close_stdin:
        raise InvalidInputError("command/exec/write needs deltaBase64 or closeStdin.")
    await _find(connection, params).write(params.delta_base64 or b"", is_last=bool(params.close_stdin))
    return {}


async def resize(connection: AppServerConnection, params: Resize) -> JsonObject:
    _find(connection, params).resize(params.size.rows, params.size.cols)
    return {}


async def terminate(connection: AppServerConnection, params: ProcessRef) -> JsonObject:
    _find(connection, params).end()
    return {}


METHODS: dict[str, Method] = {
    "command/exec": (Exec, execute),
    "command/exec/write": (Write, write),
    "command/exec/resize": (Resize, resize),
    "command/exec/terminate": (ProcessRef, terminate),
}


class _Output:
    """Streams a command's output to the client, or keeps it for the reply, up to the cap."""

    def __init__(self, connection: AppServerConnection, params: Exec) -> None:
        self._connection, self._process_id = connection, params.process_id
        self._streams = bool(params.tty or params.stream_stdout_stderr)
        cap = DEFAULT_OUTPUT_BYTES if params.output_bytes_cap is None else params.output_bytes_cap
        self._cap = None if params.disable_output_cap else cap
        self._sizes = {"stdout": 0, "stderr": 0}
        self._kept = {"stdout": bytearray(), "stderr": bytearray()}
        self._is_overfull = False

    async def take(self, stream: Stream, data: bytes) -> None:
        room = len(data) if self._cap is None else self._cap - self._sizes[stream]
        self._sizes[stream] += len(data)
        if room < 0 or self._is_overfull:
            await asyncio.sleep(_FLOOD_REST)
        elif self._streams:
            delta = {"stream": stream, "deltaBase64": data[:room], "capReached": room < len(data)}
            self._connection.notify("command/exec/outputDelta", {"processId": self._process_id, **delta})
            await self._connection.channel.drained()
        else:
            self._kept[stream] += data[:room]
            self._is_overfull = len(self._kept[stream]) > MOST_KEPT_BYTES

    def kept(self) -> dict[str, str]:
        if self._is_overfull:
            raise InvalidInputError(
                f"The command ran, but printed more than the {MOST_KEPT_BYTES >> 20} MiB that a reply can hold. "
                "Use streamStdoutStderr, or a lower outputBytesCap."
            )
        return {stream: data.decode(errors="replace") for stream, data in self._kept.items()}


def _check(params: Exec) -> None:
    clashes = {
        "timeoutMs and disableTimeout": params.timeout_ms is not None and params.disable_timeout,
        "outputBytesCap and disableOutputCap": params.output_bytes_cap is not None and params.disable_output_cap,
        "sandboxPolicy and permissionProfile": params.sandbox_policy and params.permission_profile,
    }
    if both := next((names for names, is_given in clashes.items() if is_given), None):
        raise InvalidInputError(f"command/exec cannot take both {both}. Keep one of the two.")
    if (params.tty or params.stream_stdin or params.stream_stdout_stderr) and not params.process_id:
        raise InvalidInputError("command/exec needs a processId for tty or streaming. Give one of your choice.")
    if params.size and not params.tty:
        raise InvalidInputError("command/exec takes a size only with tty. Set tty, or leave the size out.")


def _exec_spec(connection: AppServerConnection, config: Config, params: Exec) -> ExecSpec:
    cwd = workspace(connection.client.cwd, params.cwd or "")
    # As in Codex, running in a directory does not make it writable, except under a profile.
    root = cwd if params.permission_profile else connection.client.cwd or cwd
    policy = parse.sandbox_of(params.sandbox_policy) if params.sandbox_policy else None
    change = SettingsChange(sandbox=policy, profile=params.permission_profile)
    timeout_ms = DEFAULT_TIMEOUT_MS if params.timeout_ms is None else params.timeout_ms
    return ExecSpec(
        argv=params.command,
        cwd=cwd,
        workspace=root,
        sandbox=in_force(first(change, config, root).sandbox),
        env=params.env or {},
        timeout=None if params.disable_timeout else timeout_ms / 1000,
    )


def _find(connection: AppServerConnection, params: ProcessRef) -> ClientCommand:
    if command := _running.get(connection, {}).get(params.process_id):
        return command
    raise InvalidInputError(f"no active command/exec for process id {params.process_id!r}; it has ended, or never was")
