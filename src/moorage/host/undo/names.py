"""How a file is named to clients: by its path from the top of the checkout, quoted as git does it if need be."""

import os

_ESCAPES = {"\t": "\\t", "\n": "\\n", "\r": "\\r", '"': '\\"', "\\": "\\\\"}


def relative(root: str, path: str) -> str:
    """Gives a real path from `root` on. One that lies elsewhere stays absolute."""
    return "." if path == root else path.removeprefix(os.path.join(root, ""))


def shown(root: str, path: str) -> str:
    return quoted(relative(root, path))


def quoted(name: str) -> str:
    escaped = "".join(
        _ESCAPES.get(each) or (each if each.isprintable() else "".join(f"\\{byte:03o}" for byte in os.fsencode(each)))
        for each in name
    )
    return name if escaped == name else f'"{escaped}"'


def spellings(root: str, path: str) -> set[str]:
    """The names that a client may give for a real path."""
    return {path, relative(root, path), shown(root, path)}
