"""What a patch would do to the files, worked out before anything is asked or written."""

import os
from collections.abc import Callable
from typing import Literal

from msgspec import Struct

from moorage.domain.items import FileChange, PatchTrace
from moorage.tools.patch import disk, hunks
from moorage.tools.patch.disk import Snapshot
from moorage.tools.patch.operations import (
    MAX_SHOWN_BYTES,
    MAX_TOTAL_BYTES,
    MAX_TOTAL_SHOWN_BYTES,
    MIB,
    Operation,
    Patch,
    PatchError,
)
from moorage.tools.patch.record import Records
from moorage.tools.patch.replacing import replace_text
from moorage.tools.patch.transaction import StaleError, Step, commit
from moorage.wire.codec import valid_text

_MOST_NOTES = 50


class _Route(Struct, frozen=True):
    """How a name in the patch led to a real path."""

    name: str
    written: str
    follow: bool
    real: str


class Plan(Struct, frozen=True):
    """A checked patch: what to show for approval, and the steps that write it."""

    changes: tuple[FileChange, ...]
    targets: tuple[str, ...]
    """Every real path that applying creates, changes or removes, new directories included."""
    steps: tuple[Step, ...]
    trace: PatchTrace
    _routes: tuple[_Route, ...]
    _new_directories: tuple[str, ...]
    _summary: str

    def apply(self, *, umask: int = 0o022, records: Records | None = None) -> str:
        """Writes every file or none, and returns the summary for the model."""
        for route in self._routes:
            if disk.resolve(route.written, route.follow, route.name) != route.real:
                raise StaleError(route.name)
        commit(self.steps, self._new_directories, umask, records, self.trace.token, self._summary)
        return self._summary


def plan(patch: Patch, cwd: str, may_read: Callable[[str], bool]) -> Plan:
    """Reads the files and works out their new bytes, but writes nothing. Raises PatchError."""
    planner = _Planner(cwd, may_read)
    for operation in patch.operations:
        {"add": planner.add, "update": planner.update, "delete": planner.delete}[operation.kind](operation)
    for route in planner.routes.values():
        if route.real in planner.directories:
            raise PatchError(f"The patch makes {route.name} both a file and a directory. Rename one of them.")
    listed = [
        f"{letter} {operation.move_to or operation.path}\n"
        for kind, letter in (("add", "A"), ("update", "M"), ("delete", "D"))
        for operation in patch.operations
        if operation.kind == kind
    ]
    notes = planner.notes[:_MOST_NOTES] + ["More notes like these are left out."] * (len(planner.notes) > _MOST_NOTES)
    return Plan(
        tuple(planner.changes),
        (*planner.directories, *planner.routes),
        tuple(planner.steps),
        _trace(planner.steps),
        tuple(planner.routes.values()),
        tuple(planner.directories),
        "Success. Updated the following files:\n" + "".join([*listed, *(f"{note}\n" for note in notes)]),
    )


def _trace(steps: list[Step]) -> PatchTrace:
    steps = sorted(steps, key=lambda step: valid_text(step.path))
    return PatchTrace(
        os.urandom(8).hex(),
        tuple(disk.digest(step.path, step.before.data if step.before else None) for step in steps),
        tuple(disk.digest(step.path, step.data) for step in steps),
    )


class _Planner:
    def __init__(self, cwd: str, may_read: Callable[[str], bool]) -> None:
        self._cwd = cwd
        self._may_read = may_read
        self._bytes = self._shown_bytes = 0
        self._entries: set[str] = set()
        self.changes: list[FileChange] = []
        self.notes: list[str] = []
        """What the model is told besides the names of the files."""
        self.steps: list[Step] = []
        self.routes: dict[str, _Route] = {}
        self.directories: dict[str, None] = {}

    def add(self, operation: Operation) -> None:
        name = operation.path
        path, before = self._claim(name, follow=True)
        if before is None:
            self._show(path, "add", operation.content)
            self._write(Step(path, name, None, operation.content.encode()))
        else:
            if before.data and not operation.may_replace:
                raise PatchError(
                    f"{name} exists already, and an empty old_string only creates a file. "
                    "Read it, and give the text to replace as old_string."
                )
            self._note_replaced(name, before)
            # Shown as an update, so that whoever approves it sees what is lost.
            data, diff, _ = hunks.overwrite(before.data, operation.content, self._room_for(before))
            self._show(path, "update", diff)
            self._write(Step(path, name, before, data, before))

    def delete(self, operation: Operation) -> None:
        path, before = self._existing(operation, follow=False)
        self._show(path, "delete", hunks.shown(before.data, self._room_for(before)))
        self.steps.append(Step(path, operation.path, before, None))

    def update(self, operation: Operation) -> None:
        name, new_name = operation.path, operation.move_to
        if new_name is not None and self._real(new_name, follow=False) == self._real(name, follow=False):
            new_name = None
        path, before = self._existing(operation, follow=new_name is None)
        if before.is_link:
            raise PatchError(f"{name} is a symbolic link, which a patch does not move. Move it with a command.")
        if operation.replacement:
            data, diff, notes = replace_text(before.data, operation.replacement, name)
        else:
            data, diff, notes = (
                hunks.edit(before.data, operation.hunks, name) if operation.hunks else (before.data, "", ())
            )
        self.notes += notes
        if new_name is None:
            if data == before.data:
                raise PatchError(
                    f"It would leave {name} exactly as it is. Check that the new text differs from the old."
                )
            self._show(path, "update", diff)
            self._write(Step(path, name, before, data, before))
            return
        new_path, replaced = self._claim(new_name, follow=True)
        if replaced:
            self._note_replaced(new_name, replaced)
            self._show(new_path, "delete", hunks.shown(replaced.data, self._room_for(replaced)))
        self._show(path, "update", diff, new_path)
        self._write(Step(new_path, new_name, replaced, data, before))
        self.steps.append(Step(path, name, before, None))

    def _note_replaced(self, name: str, lost: Snapshot) -> None:
        self.notes.append(f"{name} existed already, and all that it held ({len(lost.data):,} bytes) was replaced.")

    def _real(self, name: str, follow: bool) -> str:
        path = disk.resolve(os.path.join(self._cwd, name), follow, name)
        if not self._may_read(path):
            raise PatchError(f"The sandbox does not let you read {name}, so you cannot patch it. Use another path.")
        return path

    def _claim(self, name: str, follow: bool) -> tuple[str, Snapshot | None]:
        entry = self._real(name, follow=False)
        path = self._real(name, follow=True) if follow else entry
        if self._entries & {entry, path}:
            raise PatchError(
                f"The patch names {name} twice, perhaps through a link. Put all its hunks under one "
                "'*** Update File:', or replace it whole with one '*** Add File:'."
            )
        self._entries |= {entry, path}
        self.routes[path] = _Route(name, os.path.join(self._cwd, name), follow, path)
        before = disk.read(path, name)
        if before and before.is_link and follow:
            raise PatchError(f"{name} is a loop of symbolic links. Delete it first.")
        self._bytes += len(before.data) if before else 0
        if self._bytes > MAX_TOTAL_BYTES:
            raise PatchError(f"The patch's files come to more than {MAX_TOTAL_BYTES // MIB} MiB. Split it up.")
        return path, before

    def _existing(self, operation: Operation, follow: bool) -> tuple[str, Snapshot]:
        path, before = self._claim(operation.path, follow)
        if before is None:
            creator = "an empty old_string" if operation.replacement else "'*** Add File:'"
            raise PatchError(
                f"Cannot {operation.kind} {operation.path}: there is no such file. Paths are relative to "
                f"{valid_text(self._cwd)}, and {creator} creates a file."
            )
        return path, before

    def _write(self, step: Step) -> None:
        if step.before is None:
            self.directories.update(dict.fromkeys(disk.missing_parents(step.path, step.name)))
        elif not step.before.writable:
            # A rename would get past the file's mode, which someone set for a reason.
            raise PatchError(f"{step.name} is read-only. If it is meant to change, make it writable first.")
        self.steps.append(step)

    def _room_for(self, lost: Snapshot) -> int:
        """How many bytes may be shown of a file that is deleted or replaced. Every viewer is sent them twice."""
        room = min(MAX_SHOWN_BYTES, MAX_TOTAL_SHOWN_BYTES - self._shown_bytes)
        self._shown_bytes += len(lost.data) if len(lost.data) <= room else 0
        return room

    def _show(self, path: str, kind: Literal["add", "update", "delete"], diff: str, to: str | None = None) -> None:
        self.changes.append(FileChange(valid_text(path), kind, diff, to and valid_text(to)))
