"""The tool edit_file, which replaces an exact text or creates a file. Each call is a patch of one file."""

from msgspec import Struct

from moorage.domain.errors import InvalidInputError
from moorage.providers.base import ToolSpec
from moorage.tools.base import Arguments, Invocation, Origin, Tool, field, schema, typed
from moorage.tools.builtin.apply_patch import ApplyPatch
from moorage.tools.context import ToolContext
from moorage.tools.patch.format import fault_in_path
from moorage.tools.patch.operations import MAX_PATCH_CHARACTERS, Operation, Patch, PatchError, Replacement


# An unknown argument, such as a line number or `dry_run`, would have asked for another edit than this makes.
class _Edit(Struct, forbid_unknown_fields=True):
    path: str
    new_string: str
    old_string: str = ""
    replace_all: bool = False


class _Write(Struct, forbid_unknown_fields=True):
    path: str
    content: str


def tools(context: ToolContext) -> list[Tool]:
    return [EditFile(context), WriteFile(context)]


class EditFile(ApplyPatch):
    """Replaces a text that is in a file once, or everywhere if asked."""

    spec = ToolSpec(
        "edit_file",
        "Replaces a text in a file. old_string must match exactly, with its indentation and without read_file's line "
        "numbers, and be in the file only once: add the lines around it until it is. "
        "To create a file, leave old_string empty and give the content as new_string.",
        schema(
            ["path", "old_string", "new_string"],
            path=field("string", "The file."),
            old_string=field("string", "The text to replace."),
            new_string=field("string", "What takes its place."),
            replace_all=field("boolean", "Replaces old_string wherever it is in the file."),
        ),
    )

    async def prepare(self, origin: Origin, arguments: Arguments) -> Invocation:
        operation = self._operation(arguments)
        if fault := fault_in_path(operation.path):
            raise InvalidInputError(f"`path` is {operation.path[:200]!r}. {fault}")

        def patch() -> Patch:
            if sum(len(value) for value in arguments.values() if isinstance(value, str)) > MAX_PATCH_CHARACTERS:
                raise PatchError(f"It has more than {MAX_PATCH_CHARACTERS:,} characters. Split it into several.")
            return Patch((operation,))

        return await self.prepare_patch(origin, patch, self._context.policy.cwd)

    def _operation(self, arguments: Arguments) -> Operation:
        asked = typed(arguments, _Edit)
        if not asked.old_string:
            return Operation("add", asked.path, asked.new_string, may_replace=False)
        replacement = Replacement(asked.old_string, asked.new_string, asked.replace_all)
        return Operation("update", asked.path, replacement=replacement)


class WriteFile(EditFile):
    """Writes a whole file, as a tool of many other harnesses does."""

    is_offered = False
    spec = ToolSpec("write_file", "", {})

    def _operation(self, arguments: Arguments) -> Operation:
        asked = typed(arguments, _Write)
        return Operation("add", asked.path, asked.content)
