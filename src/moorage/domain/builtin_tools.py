"""The table of moorage's own tools.

Each key is a word for `builtin_tools` in config.toml, and the name of a module in `tools/builtin`, whose function
`tools` makes the tools for a turn. The model is offered them in this order.
"""

from collections.abc import Collection
from typing import NamedTuple


class Builtin(NamedTuple):
    """What the rest of moorage knows of a built-in tool without importing its module."""

    names: tuple[str, ...]
    """The names by which the model calls it. A client cannot give one of them to a tool of its own."""
    edits_files: bool = False
    """Whether changing files is its purpose, so that a review does without it."""
    gives_way: bool = False
    """Whether a client's tool may have its name after all, and then takes its place."""


BUILTIN_TOOLS = {
    "exec_command": Builtin(("exec_command", "shell_command")),
    "write_stdin": Builtin(("write_stdin",)),
    "apply_patch": Builtin(("apply_patch",), edits_files=True),
    "read_file": Builtin(("read_file",), gives_way=True),
    "edit_file": Builtin(("edit_file", "write_file"), edits_files=True, gives_way=True),
    "update_plan": Builtin(("update_plan",)),
    "request_user_input": Builtin(("request_user_input",), gives_way=True),
    "view_image": Builtin(("view_image",)),
    "goals": Builtin(("create_goal", "get_goal", "update_goal"), gives_way=True),
    "mcp_resources": Builtin(("list_mcp_resources", "list_mcp_resource_templates", "read_mcp_resource")),
    "agents": Builtin(("spawn_agent", "send_input", "wait_agent", "close_agent", "resume_agent"), gives_way=True),
}


def by_default(allowed: Collection[str], *, wants_edit_file: bool) -> tuple[list[str], tuple[str, ...]]:
    """Gives the tools of a user who has listed none, and those of them that the model is not told of.

    Whoever has turned commands off has thereby kept the model from reading files, so read_file goes with them.
    """
    tools = [key for key in allowed if key != "read_file" or "exec_command" in allowed]
    return tools, ("apply_patch",) if wants_edit_file else ("read_file", "edit_file")
