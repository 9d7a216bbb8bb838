"""The app-server's requests about files. They are the user's own acts, so no sandbox applies."""

import asyncio
import errno
import os
import shutil
import stat
from collections.abc import Awaitable, Callable
from typing import Any, BinaryIO, Literal

from moorage.domain.errors import InvalidInputError
from moorage.fronts.appserver.connection import AppServerConnection, Method
from moorage.wire.appserver import AbsolutePath, Params
from moorage.wire.codec import valid_text
from moorage.wire.mcp import JsonObject

MOST_READ_BYTES = 32 << 20
MOST_ENTRIES = 100_000


class PathRef(Params):
    path: AbsolutePath


class WriteFile(PathRef):
    data_base64: bytes


class CreateDirectory(PathRef):
    recursive: bool | None = None


class Remove(CreateDirectory):
    force: bool | None = None


class Copy(Params):
    source_path: AbsolutePath
    destination_path: AbsolutePath
    recursive: bool | None = None


def _read_file(params: PathRef, _: int) -> JsonObject:
    with _opened(params.path, "rb") as file:
        if (
            os.fstat(file.fileno()).st_size > MOST_READ_BYTES
            or len(data := file.read(MOST_READ_BYTES + 1)) > MOST_READ_BYTES
        ):
            raise OSError(errno.EFBIG, f"it is larger than the limit of {MOST_READ_BYTES >> 20} MiB", params.path)
    return {"dataBase64": data}


def _write_file(params: WriteFile, umask: int) -> JsonObject:
    is_new = not os.path.exists(params.path)
    with _opened(params.path, "wb") as file:
        if is_new:
            os.fchmod(file.fileno(), 0o666 & ~umask)
        file.write(params.data_base64)
    return {}


def _create_directory(params: CreateDirectory, umask: int) -> JsonObject:
    missing = [os.path.normpath(params.path)]
    if params.recursive is not False:
        while not os.path.isdir(missing[-1]):
            missing.append(os.path.dirname(missing[-1]))
        missing.pop()
    for path in reversed(missing):
        try:
            os.mkdir(path, 0o700)
        except FileExistsError:  # another request may have made it meanwhile
            if params.recursive is False or not os.path.isdir(path):
                raise
        else:
            os.chmod(path, stat.S_IMODE(os.stat(path).st_mode) | (0o777 & ~umask))
    return {}


def _get_metadata(params: PathRef, _: int) -> JsonObject:
    status = os.stat(params.path)
    return {
        "isDirectory": stat.S_ISDIR(status.st_mode),
        "isFile": stat.S_ISREG(status.st_mode),
        "isSymlink": os.path.islink(params.path),
        "sizeBytes": status.st_size if stat.S_ISREG(status.st_mode) else None,
        "createdAtMs": int(getattr(status, "st_birthtime", 0) * 1000),
        "modifiedAtMs": status.st_mtime_ns // 1_000_000,
    }


def _read_directory(params: PathRef, _: int) -> JsonObject:
    if len(names := os.listdir(params.path)) > MOST_ENTRIES:
        raise OSError(errno.EFBIG, f"it has more than the limit of {MOST_ENTRIES} entries", params.path)
    paths = {valid_text(name): os.path.join(params.path, name) for name in sorted(names)}
    return {
        "entries": [
            {"fileName": name, "isDirectory": os.path.isdir(path), "isFile": os.path.isfile(path)}
            for name, path in paths.items()
        ]
    }


def _remove(params: Remove, _: int) -> JsonObject:
    path = os.path.normpath(params.path)  # with a slash at its end, a link would stand for what it points to
    if os.path.isdir(path) and not os.path.islink(path):
        (os.rmdir if params.recursive is False else shutil.rmtree)(path)
    elif params.force is False or os.path.lexists(path):
        os.unlink(path)
    return {}


def _copy(params: Copy, _: int) -> JsonObject:
    source, destination = params.source_path, params.destination_path
    if os.path.islink(source) or not os.path.isdir(source):
        _copy_file(source, destination)
    elif not params.recursive:
        raise InvalidInputError(f"{source} is a directory. Set recursive to copy it.")
    elif os.path.join(os.path.realpath(destination), "").startswith(os.path.join(os.path.realpath(source), "")):
        raise InvalidInputError(f"{source} cannot be copied into itself. Choose a destination outside it.")
    else:
        try:
            shutil.copytree(source, destination, symlinks=True, copy_function=_copy_if_regular, dirs_exist_ok=True)
        except shutil.Error as error:
            path, _to, why = error.args[0][0]
            raise OSError(f"{path} was not copied, though other files may have been: {why}") from None
    return {}


def _copy_if_regular(source: str, destination: str) -> None:
    """Copies a file of a tree. As in Codex, a socket or a pipe is left out."""
    if os.path.isfile(source):
        _copy_file(source, destination)


def _copy_file(source: str, destination: str) -> None:
    if not os.path.islink(source):
        _opened(source, "rb").close()
    shutil.copyfile(source, destination, follow_symlinks=False)
    shutil.copymode(source, destination, follow_symlinks=False)


def _opened(path: str, mode: Literal["rb", "wb"]) -> BinaryIO:
    """Opens a regular file only, since a pipe or a device could keep a worker thread forever."""
    if os.path.exists(path) and not os.path.isfile(path):
        raise OSError(errno.EINVAL, "it is not a regular file", path)
    return open(path, mode, opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK, 0o600))


def _in_thread(work: Callable[[Any, int], JsonObject]) -> Callable[[AppServerConnection, Any], Awaitable[JsonObject]]:
    async def handle(connection: AppServerConnection, params: Any) -> JsonObject:
        try:
            return await asyncio.to_thread(work, params, connection.client.umask)
        except OSError as error:
            where = f"{error.filename}: " if isinstance(error.filename, str) else ""
            raise InvalidInputError(f"{where}{error.strerror or error}"[:5000]) from None

    return handle


METHODS: dict[str, Method] = {
    "fs/readFile": (PathRef, _in_thread(_read_file)),
    "fs/writeFile": (WriteFile, _in_thread(_write_file)),
    "fs/createDirectory": (CreateDirectory, _in_thread(_create_directory)),
    "fs/getMetadata": (PathRef, _in_thread(_get_metadata)),
    "fs/readDirectory": (PathRef, _in_thread(_read_directory)),
    "fs/remove": (Remove, _in_thread(_remove)),
    "fs/copy": (Copy, _in_thread(_copy)),
}
