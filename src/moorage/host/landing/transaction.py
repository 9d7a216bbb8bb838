"""Moves the main checkout's files, branch and index together, even if the process is killed. All of this blocks.

    HOME/landings/HASH/lock       held by whoever plans or makes a landing in that checkout
    HOME/landings/HASH/intent     the landing that is under way
    HOME/landings/HASH/scratch/   what planning needs

The intent is stored first. Then git's `index.lock` is taken, as a link to the intent, which shows whose it is. The
files follow, all or none, then the branch, and then the index. After a kill the files decide: if they were written,
the landing is completed, and otherwise it is dropped.
"""

import os
import secrets
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from hashlib import blake2b
from pathlib import Path

import msgspec

from moorage.domain.errors import ConflictError, MoorageError
from moorage.domain.landing import OUTDATED
from moorage.files.atomic import write_atomically
from moorage.home import try_lock
from moorage.host.landing import files
from moorage.host.landing.comparison import Change, changes_between
from moorage.host.undo import writer
from moorage.host.undo.merge import File
from moorage.process.git import Git, GitError
from moorage.runtime.clock import clock

_LANDING_SECONDS = 120
_GIT_SECONDS = 2
"""How long a living git is expected to hold one of its locks."""
_DRAFT = "moorage-landing-"

Write = Callable[[writer.Files, writer.Files], None]
"""Gives the files that are as in its first argument the form of its second, all or none."""


class Intent(msgspec.Struct, frozen=True):
    """A landing that has begun. It is stored: add fields with defaults, and never rename one."""

    directory: bytes
    top: bytes
    ref: bytes
    old: str
    new: str
    reason: str
    """For the reflog."""
    digests: dict[bytes, tuple[bytes, bytes]]
    """Of each file, before and after."""


def folder_for(home: Path, project: str) -> Path:
    return home / "landings" / blake2b(os.fsencode(project), digest_size=8).hexdigest()


@contextmanager
def alone(folder: Path, settle_writes: Callable[[], None]) -> Iterator[Path]:
    """Keeps other landings out of a checkout, settles one that was cut short, and gives a folder for scratch files."""
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        deadline, scratch = clock.now() + _LANDING_SECONDS, folder.resolve() / "scratch"
        while (lock := try_lock(f"{folder}/lock")) is None:
            if clock.now() > deadline:
                raise ConflictError("checkout_busy", "Another landing in that checkout has not finished. Try again.")
            time.sleep(0.02)
        try:
            if (folder / "intent").exists():
                settle_writes()
                _Transaction(folder, msgspec.msgpack.decode((folder / "intent").read_bytes(), type=Intent)).recover()
            shutil.rmtree(scratch, ignore_errors=True)
            scratch.mkdir()
            yield scratch
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
            os.close(lock)
    except OSError as error:
        raise MoorageError(f"Landing failed: {error}. Check that its disk is writable and has room.") from None


def carry_out(
    folder: Path, git: Git, ref: str, old: str, new: str, reason: str, rewrite: files.Rewrite, write: Write
) -> None:
    """Moves the checkout from the commit `old` to `new`. Call it within `alone`. Raises MoorageError and OSError."""
    digests = {
        os.fsencode(path): (_digest(file), _digest(rewrite.wanted[path])) for path, file in rewrite.found.items()
    }
    directory, top = os.fsencode(git.directory), os.fsencode(str(git.work_tree))
    intent = Intent(directory, top, os.fsencode(ref), old, new, reason, digests)
    write_atomically(folder / "intent", msgspec.msgpack.encode(intent))
    _Transaction(folder, intent, git).run(rewrite, write)


class _Transaction:
    def __init__(self, folder: Path, intent: Intent, git: Git | None = None) -> None:
        self._file, self._intent, self._ref = folder.resolve() / "intent", intent, os.fsdecode(intent.ref)
        self._git = git or Git(os.fsdecode(intent.directory), os.fsdecode(intent.top))
        self._index, self._lock = Path(self._git.directory, "index"), Path(self._git.directory, "index.lock")

    def run(self, rewrite: files.Rewrite, write: Write) -> None:
        try:
            self._take_lock()
            changes = changes_between(self._git, self._intent.old, self._intent.new)
            if self._position() != self._intent.old or files.staged(self._git, changes):
                raise ConflictError("stale_plan", OUTDATED)
            draft = self._draft_index(changes)
            write(rewrite.found, rewrite.wanted)
        except (MoorageError, OSError):
            self._end()
            raise
        try:
            self._move_branch()
        except GitError as error:
            if self._position() != self._intent.new:
                write(rewrite.wanted, rewrite.found)
                self._end()
                raise GitError(f"Nothing was landed, since the branch could not be moved. {error}") from None
        self._install(draft)
        self._end()

    def recover(self) -> None:
        """Any step can be repeated. Whatever the user has changed since stays as it is."""
        old, new = self._intent.old, self._intent.new
        if os.path.isdir(self._git.directory) and os.path.isdir(self._intent.top):
            position = self._position()
            if position == new or (position == old and self._is_written()):
                self._take_lock()
                self._clear_locks_of_branch()
                if self._position() == old:
                    self._move_branch()
                changes = changes_between(self._git, old, new)
                done = files.staged(self._git, changes)
                self._install(self._draft_index([each for each in changes if each.path not in done]))
        self._end()

    def _position(self) -> str | None:
        """The branch's commit, if the checkout is still on that branch."""
        is_on_it = self._git.text("symbolic-ref", "-q", "HEAD", ok=(0, 1)) == self._ref
        return self._git.commit_of("HEAD") if is_on_it else None

    def _is_written(self) -> bool:
        top, seen = os.fsdecode(self._intent.top), set()
        for path, (before, after) in self._intent.digests.items():
            with suppress(writer.WriteError):
                if before != after and (now := _digest(writer.read(top, os.fsdecode(path)))) in (before, after):
                    seen.add(now == after)
        return seen == {True}

    def _take_lock(self) -> None:
        deadline = clock.now() + _GIT_SECONDS
        while not self._has_lock():
            try:
                self._lock.symlink_to(self._file)
            except FileExistsError:
                if clock.now() > deadline:
                    advice = "Try again when that has finished, or delete the file if no git is running."
                    raise ConflictError("checkout_busy", f"Another git holds {self._lock}. {advice}") from None
                time.sleep(0.02)

    def _has_lock(self) -> bool:
        with suppress(OSError):
            return self._lock.readlink() == self._file
        return False

    def _draft_index(self, changes: Sequence[Change]) -> Path:
        draft = self._index.with_name(_DRAFT + secrets.token_hex(4))  # a killed daemon's git may still write another
        with suppress(FileNotFoundError):
            shutil.copy2(self._index, draft)  # git compares the index's time with those of the files
        info = files.index_info(((each.path, each.new) for each in changes), len(self._intent.new))
        self._git.run("update-index", "-z", "--index-info", stdin=info, env={"GIT_INDEX_FILE": str(draft)})
        return draft

    def _move_branch(self) -> None:
        self._git.run("update-ref", "-m", self._intent.reason, self._ref, self._intent.new, self._intent.old)

    def _install(self, draft: Path) -> None:
        with suppress(GitError):  # the next `git status` would do the same
            refreshing = ("update-index", "-q", "--unmerged", "--ignore-submodules", "--refresh")
            self._git.run(*refreshing, env={"GIT_INDEX_FILE": str(draft)})
        draft.replace(self._index)

    def _clear_locks_of_branch(self) -> None:
        """Removes what `git update-ref` leaves if it is killed too."""
        names = (f"{self._ref}.lock", "HEAD.lock")
        locks = [Path(self._git.text("rev-parse", "--path-format=absolute", "--git-path", name)) for name in names]
        deadline = clock.now() + _GIT_SECONDS
        while any(map(Path.exists, locks)) and clock.now() < deadline:
            time.sleep(0.02)
        for lock in locks:
            with suppress(FileNotFoundError):
                if lock.read_bytes().strip() in (b"", self._intent.new.encode()):
                    lock.unlink()

    def _end(self) -> None:
        if self._has_lock():
            for draft in self._index.parent.glob(f"{_DRAFT}*"):
                draft.unlink(missing_ok=True)
            self._lock.unlink()
        self._file.unlink()


def _digest(file: File | None) -> bytes:
    return blake2b(file.data, digest_size=16, person=b"%o" % file.mode).digest() if file else b""
