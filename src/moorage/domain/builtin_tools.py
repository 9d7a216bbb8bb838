"""The table of moorage's own tools.

Each key is a word for `builtin_tools` in config.toml, and the name of a module in `tools/builtin`, whose function
`tools` makes the tools for a turn. The model is offered them in this order.
"""

from typing import NamedTuple


class Builtin(NamedTuple):
    """What the rest of moorage knows of a built-in tool without importing its module."""

    names: tuple[str, ...]
    """The names by which the model calls it. A client cannot give one of them to a tool of its own."""
    edits_files: bool = False
    """Whether changing files is its purpose, so that a review does without it."""


BUILTIN_TOOLS = {
    "exec_command": Builtin(("exec_command", "shell_command")),
    "write_stdin": Builtin(("write_stdin",)),
    "apply_patch": Builtin(("apply_patch",), edits_files=True),
    "update_plan": Builtin(("update_plan",)),
    "view_image": Builtin(("view_image",)),
    "mcp_resources": Builtin(("list_mcp_resources", "list_mcp_resource_templates", "read_mcp_resource")),
}
