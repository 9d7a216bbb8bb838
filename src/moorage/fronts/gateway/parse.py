"""The gateway's params, turned into the domain's values."""

import os

from moorage.domain import events as e
from moorage.domain.commands import checked_name
from moorage.domain.errors import InvalidInputError
from moorage.domain.ids import new_id
from moorage.domain.inputs import InputSize
from moorage.domain.items import Image, Text, UserMessage
from moorage.domain.provider import is_address
from moorage.domain.settings import ClientContext
from moorage.files.images import fitted, image_in, read_image
from moorage.host.servers.editor import EditorSpec
from moorage.wire import gateway as wire

_CODEX_SOURCES = ("cli", "vscode", "exec", "appServer")


def thread_id(digest: str) -> str:
    """Shapes a digest as a UUID of version 8, since Codex's clients take nothing else for a thread's id."""
    return f"{digest[:8]}-{digest[8:12]}-8{digest[13:16]}-8{digest[17:20]}-{digest[20:32]}"


def source(given: str | None) -> str:
    """Maps a source to one of the few that Codex's clients list, where "vscode" stands for any interactive program."""
    return given if given in _CODEX_SOURCES else "vscode"


def directory(given: str, client: ClientContext) -> str:
    if (given == "~" or given.startswith("~/")) and "HOME" in client.env:
        return client.env["HOME"] + given[1:]
    if client.is_absent and not os.path.isabs(given):
        raise InvalidInputError("cwd must be an absolute path")
    return given


def first_events(title: str | None, spec: EditorSpec | None) -> list[e.Event]:
    servers: list[e.Event] = [e.EditorServersChanged(spec.digest, tuple(spec.servers))] if spec else []
    return [*servers, e.ThreadNamed(checked_name(title))] if title else servers


async def message(
    text: str, attachments: list[wire.Attachment], cwd: str, *, may_be_empty: bool = False
) -> UserMessage:
    if not text.strip() and not may_be_empty:
        raise InvalidInputError("text must not be empty")
    size = InputSize()
    parts = [size.counted(Text(text)), *[size.counted(await _image(each, cwd)) for each in attachments]]
    return await fitted(UserMessage(new_id(), tuple(parts)))


async def _image(given: wire.Attachment, cwd: str) -> Image:
    if given.path and not given.url:
        return await read_image(os.path.join(cwd, given.path))
    if given.url and not given.path:
        if given.url.startswith("data:"):  # one that the provider refuses would fail every later turn too
            return image_in(given.url, "the attachment")
        if is_address(given.url):
            return Image(given.url)
    raise InvalidInputError("an attachment is an image: give either its `path`, or as `url` an address or a data URL")
