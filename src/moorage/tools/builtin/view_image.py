"""The tool view_image, which shows the model an image file."""

import os

from msgspec import Struct
from msgspec.structs import replace

from moorage.domain.errors import MoorageError
from moorage.domain.items import ImageView
from moorage.files.guarded import anything
from moorage.files.images import read_image
from moorage.providers.base import ToolSpec
from moorage.tools.base import Arguments, Invocation, Origin, Tool, field, schema, typed
from moorage.tools.context import ToolContext


class _View(Struct):
    path: str


def tools(context: ToolContext) -> list[Tool]:
    return [ViewImage(context)]


class ViewImage:
    """Reads an image, if the sandbox would let a command read it."""

    is_offered = True
    spec = ToolSpec(
        "view_image", "Shows you a PNG, JPEG, GIF or WebP file.", schema(["path"], path=field("string", "The file."))
    )

    def __init__(self, context: ToolContext) -> None:
        self._context = context

    def only_reads(self, arguments: Arguments) -> bool:
        return True

    async def prepare(self, origin: Origin, arguments: Arguments) -> Invocation:
        item = ImageView(**origin, path=os.path.join(self._context.policy.cwd, typed(arguments, _View).path))
        return Invocation(item, lambda: self._run(item))

    async def _run(self, item: ImageView) -> ImageView:
        try:
            confinement = await self._context.confinement()
            image = await read_image(item.path, confinement.may_read if confinement else anything)
        except MoorageError as error:
            return replace(item, status="failed", output=str(error))
        return replace(item, status="completed", output=f"This is {item.path}.", images=(image,))
