"""What --strict-config refuses: any key that neither moorage nor Codex knows, and not only a likely typo."""

from moorage.config import keys
from moorage.config.restrictions.classes import class_of


def strict_complaint(path: tuple[str, ...], known: keys.Keys) -> str | None:
    """Gives what --strict-config says about a key of a table with `known` keys, or None if the key is known."""
    if class_of(path) or path[-1] in known.foreign or (known is keys.MODEL and path[-1] in known.ours):
        return None
    # Codex adds features with each release, so only a typo can be told from one.
    return keys.complaint(path[-1], known) or (None if known is keys.FEATURES else "is not a known key. Remove it.")
