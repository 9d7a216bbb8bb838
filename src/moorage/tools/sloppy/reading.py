"""Turning what the model wrote into a tool and its arguments, or into the reason why there is none."""

from typing import Any, NamedTuple

from moorage.domain.errors import InvalidInputError
from moorage.tools.base import Arguments, Tool
from moorage.tools.sloppy.arguments import unpacked, value_in
from moorage.tools.sloppy.builtin import for_builtin, from_text
from moorage.tools.toolset import Toolset
from moorage.wire.codec import MAX_DEPTH, decode_any, encode
from moorage.wire.mcp import member


class Understood(NamedTuple):
    """A call as it is run, or the `fault` that the model should correct."""

    written: str
    """The arguments to store. Providers take back nothing but a JSON object."""
    tool: Tool | None = None
    arguments: Arguments = {}  # noqa: RUF012
    fault: str = ""


def understood(toolset: Toolset, name: str, text: str) -> Understood:
    """Reads one call."""
    value, is_clean = _value(text)
    given = value if isinstance(value, dict) else None
    written = text if is_clean else encode(given or {}).decode()
    try:
        tool = toolset.find(name, given or {})
        is_builtin = toolset.is_builtin(tool)
        if is_builtin and isinstance(value, str) and (given := from_text(tool.spec.name, value)):
            written = encode(given).decode()
        if given is None:
            depth = f" of at most {MAX_DEPTH} levels" if text.count("[") + text.count("{") > MAX_DEPTH else ""
            raise InvalidInputError(f"the arguments must be one JSON object{depth}, and were: {text[:2000]}")
        if is_builtin:
            given = for_builtin(given, tool.spec.name, member(tool.spec.parameters, "properties"))
    except InvalidInputError as error:
        return Understood(written, fault=str(error))
    return Understood(written, tool, given)


def _value(text: str) -> tuple[Any, bool]:
    """The value in a call's text, and whether that text is a JSON object as it stands."""
    try:
        value = decode_any(text)
    except ValueError:
        try:
            return unpacked(value_in(text.strip() or "{}")), False
        except ValueError:
            # A patch shows where it ends. Any other text may be the start of something longer.
            return (text if text.lstrip().startswith("*** Begin Patch") else ...), False
    return (value, True) if isinstance(value, dict) else ({} if value is None else unpacked(value), False)
