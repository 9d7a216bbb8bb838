"""What has been imported into a store. It spares reading a file again, and keeps a deleted thread from coming back."""

from contextlib import suppress
from hashlib import blake2b
from pathlib import Path

import msgspec

from moorage.host.importing.rows import Rows
from moorage.wire.codec import encode


class Entry(msgspec.Struct, frozen=True):
    """A conversation as it was when it was last read."""

    id: str
    stamp: str = ""
    status: str = ""
    name: str | None = None
    is_archived: bool = False


class Ledger:
    """A file of entries in the home, of which a later one replaces an earlier. Its methods block."""

    def __init__(self, folder: Path, store_secret: bytes) -> None:
        self._path = folder / f"{blake2b(b'imports', key=store_secret, digest_size=8).hexdigest()}.jsonl"

    def read(self) -> dict[str, Entry]:
        entries, rows = {}, Rows()
        with suppress(FileNotFoundError):
            for row in rows.of(str(self._path)):
                with rows.forgiving():
                    entries[row["id"]] = msgspec.convert(row, Entry)
        return entries

    def add(self, entry: Entry) -> None:
        with self._path.open("ab") as file:
            file.write(b"\n" + encode(entry))  # which also ends a line that a crash has cut short
