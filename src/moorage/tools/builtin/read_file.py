"""The tool read_file, which shows the model a range of a file's lines with their numbers."""

import asyncio
import os
import shlex
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from moorage.domain.errors import InvalidInputError, MoorageError
from moorage.domain.items import CommandRun
from moorage.files.guarded import MayRead, anything
from moorage.providers.base import ToolSpec
from moorage.tools.base import Arguments, Invocation, Origin, Tool, field, schema, typed
from moorage.tools.context import ToolContext
from moorage.tools.patch import disk
from moorage.tools.patch.document import Document
from moorage.tools.patch.operations import MAX_PATH_CHARACTERS, clip
from moorage.wire.codec import valid_text

MOST_LINES = 2000
LONGEST_LINE = 2000
_NOTE_BYTES = 150


class _Read(Struct, forbid_unknown_fields=True):
    path: Annotated[str, Meta(min_length=1, max_length=MAX_PATH_CHARACTERS)]
    start_line: Annotated[int, Meta(ge=0)] = 1
    end_line: Annotated[int, Meta(ge=-1)] = 0
    limit: Annotated[int, Meta(ge=0)] = 0

    @property
    def numbers(self) -> range:
        """The lines that are asked for, which count from 1."""
        first = max(self.start_line, 1)
        last = self.end_line if self.end_line > 0 else first + (self.limit or MOST_LINES) - 1
        if last < first or (self.limit and last != first + self.limit - 1):
            raise InvalidInputError("that is no range; give `start_line`, and an `end_line` that is not before it")
        return range(first, min(last + 1, first + MOST_LINES))


def tools(context: ToolContext) -> list[Tool]:
    return [ReadFile(context)]


class ReadFile:
    """Reads a text as an edit would read it, if the sandbox would let a command read the file."""

    is_offered = True
    spec = ToolSpec(
        "read_file",
        f"Shows a text file, with each line's number and a tab before it. One call gives up to {MOST_LINES} lines, "
        "and says where to go on if there are more.",
        schema(
            ["path"],
            path=field("string", "The file."),
            start_line=field("integer", "The first line to show. Lines count from 1."),
            end_line=field("integer", "The last line to show."),
        ),
    )

    def __init__(self, context: ToolContext) -> None:
        self._context = context

    def only_reads(self, arguments: Arguments) -> bool:
        return True

    async def prepare(self, origin: Origin, arguments: Arguments) -> Invocation:
        asked = typed(arguments, _Read)
        if "\0" in asked.path or asked.path.startswith("~/"):
            raise InvalidInputError("a path can have no NUL, and `~` is not expanded; write the path in full")
        # Clients have no item for a read. They show the command that prints the same lines as one.
        numbers, operand = asked.numbers, f"./{asked.path}" if asked.path.startswith("-") else asked.path
        line = shlex.join(["sed", "-n", f"{numbers[0]},{numbers[-1]}p", operand])
        item = CommandRun(**origin, command=shlex.join(["/bin/bash", "-c", line]), cwd=self._context.policy.cwd)
        return Invocation(item, lambda: self._run(item, asked.path, numbers))

    async def _run(self, item: CommandRun, name: str, numbers: range) -> CommandRun:
        try:
            confinement = await self._context.confinement()
            document = await asyncio.to_thread(
                _opened, item.cwd, name, confinement.may_read if confinement else anything
            )
            text = await asyncio.to_thread(_numbered, document, name, numbers, self._context.output_budget)
        except MoorageError as error:
            why = valid_text(str(error))
            return replace(item, status="failed", output=why, printed=why, exit_code=1)
        return replace(item, status="completed", output=text, printed=text, exit_code=0)


def _opened(cwd: str, name: str, may_read: MayRead) -> Document:
    if not may_read(path := disk.resolve(os.path.join(cwd, name), True, name)):
        raise InvalidInputError(f"The sandbox does not let you read {name}.")
    found = disk.read(path, name) if path != "/" else None
    if found is None or found.is_link:
        raise InvalidInputError(f"There is no file {name}. Paths are relative to {cwd}.")
    if (document := Document(found.data)).has_nul:
        raise InvalidInputError(f"{name} is not text. If it is an image, use view_image.")
    return document


def _numbered(document: Document, name: str, numbers: range, budget: int) -> str:
    """Gives as many of the lines as fit in the budget, and at least one."""
    if not document:
        return "[moorage: the file is empty.]"
    if numbers[0] > len(document):
        raise InvalidInputError(f"{name} ends at line {len(document)}. Give a start_line up to that.")
    rows: list[str] = []
    for number, line in zip(numbers, document.lines(numbers[0] - 1, numbers[-1]).texts, strict=False):
        row = f"{number:>6}\t{clip(line, LONGEST_LINE)}\n"
        if (budget := budget - len(row.encode())) < _NOTE_BYTES and rows:
            break
        rows.append(row)
    if (last := numbers[len(rows) - 1]) < len(document):
        rows.append(f"[moorage: the file has {len(document)} lines. To read on, give start_line {last + 1}.]")
    return "".join(rows)
