"""Telling what came from another agent's files from what was made here."""

from hashlib import blake2b

from moorage.domain.state import ThreadState

IMPORTED = "import"
"""The `request_digest` of an imported thread."""
_VERSION_AT = 14


def imported_id(content: bytes) -> str:
    """Makes a UUIDv8 that follows from the content. moorage's own ids are of version 7."""
    text = blake2b(content, digest_size=15).hexdigest()
    return f"{text[:8]}-{text[8:12]}-8{text[12:15]}-a{text[15:18]}-{text[18:]}"


def is_only_imported(state: ThreadState) -> bool:
    """Tells whether a thread was imported, and has had no input here."""
    return (
        state.request_digest == IMPORTED
        and not (state.admissions or state.added)
        and all(each[_VERSION_AT] == "8" for each in (*state.turns, *state.reverted))
    )
