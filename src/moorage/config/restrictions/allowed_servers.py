"""The MCP servers that an administrator allows: [mcp_servers.NAME.identity] in requirements.toml."""

import re
from collections.abc import Sequence
from typing import Any

from moorage.domain.errors import ConfigError


def is_identity(identity: Any, words: Sequence[str], url: str | None, origin: str) -> bool:
    """Tells whether a server's address, or else its command line, fits. An identity in an odd shape fits none.

    Raises ConfigError, which names `origin`, for a regular expression that cannot be read.
    """
    try:
        match identity:
            case {"url": pattern} if url:
                return _fits(pattern, url)
            case {"command": str(program)} if words and not url:
                return program == words[0]
            case {"command": {"executable": str(program)} as command} if words and not url:
                wanted, args = command.get("args", []), words[1:]
                is_alike = program == words[0] and isinstance(wanted, list) and len(wanted) == len(args)
                return is_alike and all(map(_fits, wanted, args))
    except re.error:
        raise ConfigError(f"{origin} has a regular expression that moorage cannot read. Have it simplified.") from None
    return False


def _fits(pattern: Any, text: str) -> bool:
    match pattern:
        case str(value) | {"match": "exact", "value": str(value)}:
            return text == value
        case {"match": "prefix", "value": str(value)}:
            return text.startswith(value)
        case {"match": "regex", "expression": str(expression)}:
            return bool(re.fullmatch(expression.replace(r"\z", r"\Z"), text))
    return False
