"""Reading TOML 1.1, which Codex accepts."""

import tomllib
from typing import Any


def loads(text: str) -> dict[str, Any]:
    """Parses a TOML text. Raises ValueError or RecursionError."""
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError:
        import tomli  # Python's own reads only 1.0, as most files are, and costs the daemon less memory

        return tomli.loads(text)
