"""The inner repository, as files. A command may have put anything there, so no link in it is followed."""

import os
import re
import shlex
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from moorage.process.git import Git, program
from moorage.sandbox.worktree.layout import Worktree

OBJECT_ID = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_OBJECT_FILE = re.compile(r"objects/([0-9a-f]{2}/[0-9a-f]+|pack/[\w-]+\.(pack|idx))")
_LONGEST_FILE = 1 << 29
_LONGEST_REF = 4096
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_OVERRIDES = (
    *(("core", key, "false") for key in ("bare", "splitIndex", "sparseCheckout", "fsmonitor")),
    ("core", "logAllRefUpdates", "true"),
    ("gc", "auto", "0"),
    ("gc", "packRefs", "false"),
    ("repack", "updateServerInfo", "false"),  # it would write to `info`
    ("maintenance", "auto", "false"),
)
# It asks git which repository the options lead to, so that every other repository works as ever.
_GIT = """#!/bin/sh
# Gives git the inner repository in place of the worktree's own, which is read-only inside moorage's sandbox.
git={git}
is_ours() {{
    left=$# value=
    while [ "$left" -gt 0 ]; do
        case $value$1 in
            -C | -c | --git-dir | --work-tree | --namespace | --config-env) value=value ;;
            --version | --help | -v | -h | init | clone) return 1 ;;
            -*) ;;
            *) [ "$value" ] || break; value= ;;
        esac
        set -- "$@" "$1"
        shift
        left=$((left - 1))
    done
    shift "$left"
    [ "$("$git" "$@" rev-parse --absolute-git-dir 2>/dev/null </dev/null)" = {own} ]
}}
if is_ours "$@"; then
    export GIT_DIR={inner} GIT_WORK_TREE={path}
fi
exec "$git" "$@"
"""


class Inner:
    """Reads and writes the files of one inner repository, by their paths below it."""

    def __init__(self, worktree: Worktree) -> None:
        self._worktree = worktree

    def set_up(self, git: Git) -> None:
        """Makes the repository, still without refs or an index, and the `git` that leads to it."""
        worktree, settings = self._worktree, git.settings
        for folder in (worktree.inner, f"{worktree.kept}/bin"):
            os.makedirs(folder, 0o700, exist_ok=True)
        lines = [
            ("core", "repositoryFormatVersion", "1"),
            ("extensions", "objectFormat", settings.get("extensions.objectformat", "sha1")),
            ("include", "path", f"{worktree.common}/config"),
            # The user's config may choose these by the repository's place, which the inner one does not share.
            *(("user", key, settings[f"user.{key}"]) for key in ("name", "email") if f"user.{key}" in settings),
            *_OVERRIDES,
        ]
        config = "".join(f"[{section}]\n\t{key} = {_quoted(value)}\n" for section, key, value in lines)
        Path(worktree.kept, "config").write_bytes(os.fsencode(config))
        paths = {"git": program(), "own": worktree.own, "inner": worktree.inner, "path": worktree.path}
        script = Path(worktree.kept, "bin", "git")
        script.write_bytes(os.fsencode(_GIT.format_map({name: shlex.quote(path) for name, path in paths.items()})))
        script.chmod(0o700)
        Path(worktree.kept, "inner-pointer").write_bytes(os.fsencode(f"gitdir: {worktree.inner}\n"))
        self.repair()

    def repair(self) -> None:
        """Puts back what ties the repository to the project's, and to its settings."""
        worktree = self._worktree
        links = {name: f"{worktree.common}/{name}" for name in ("hooks", "info")}
        os.chmod(worktree.inner, stat.S_IRWXU)
        with self._parent("config") as (top, _):
            for name, target in (links | {"config": f"{worktree.kept}/config"}).items():
                with suppress(OSError):
                    if os.readlink(name, dir_fd=top) == target:
                        continue
                delete(name, top)
                os.symlink(target, name, dir_fd=top)
            delete("commondir", top)
        if self.read("objects/info/alternates") != (borrowed := os.fsencode(f"{worktree.common}/objects\n")):
            self.write("objects/info/alternates", borrowed)
        shallow = Path(worktree.common, "shallow")  # a copy, since `git gc` rewrites it
        if shallow.exists() and self.read("shallow") != (ends := shallow.read_bytes()):
            self.write("shallow", ends)
        with self._parent("refs/heads", makes=True):
            pass

    def read(self, name: str, most: int = _LONGEST_FILE) -> bytes | None:
        """A file's content, or None if it is missing or no plain file."""
        with suppress(OSError), open(self.open(name), "rb") as file:
            return file.read(min(os.fstat(file.fileno()).st_size, most))
        return None

    def open(self, name: str) -> int:
        """Opens a plain file for reading. Raises OSError."""
        with self._parent(name) as (parent, last):
            fd = os.open(last, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
        if not stat.S_ISREG(os.fstat(fd).st_mode):
            os.close(fd)
            raise FileNotFoundError(name)
        return fd

    def line(self, name: str) -> str:
        return os.fsdecode(self.read(name, _LONGEST_REF) or b"").strip()

    def write(self, name: str, content: bytes | None, modified_ns: int | None = None) -> None:
        """Replaces a file, or with None deletes it."""
        with self._parent(name, makes=True) as (parent, last):
            if content is None or _is_folder(last, parent):
                delete(last, parent)
            if content is not None:
                draft = f"{os.urandom(6).hex()}.lock"  # git takes no such file for a ref
                with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=parent), "wb") as file:
                    file.write(content)
                    file.flush()
                    if modified_ns:
                        os.utime(file.fileno(), ns=(modified_ns, modified_ns))
                os.rename(draft, last, src_dir_fd=parent, dst_dir_fd=parent)

    def files(self, folder: str) -> list[str]:
        """The paths of all that lies below a folder, other than folders."""
        with suppress(OSError, RecursionError), self._parent(f"{folder}/.") as (top, _):
            return [
                os.path.normpath(f"{folder}/{at}/{name}") for at, _, names, _ in os.fwalk(dir_fd=top) for name in names
            ]
        return []

    @contextmanager
    def plain_objects(self) -> Iterator[str]:
        """A passing folder of objects for git outside the sandbox, with hard links to the plain files of this one.

        In the real folder, git would follow a link or `alternates` to a repository that commands may not read.
        """
        with tempfile.TemporaryDirectory(dir=self._worktree.kept) as top:
            Path(top, "objects/info").mkdir(parents=True)
            Path(top, "objects/info/alternates").write_bytes(os.fsencode(f"{self._worktree.common}/objects\n"))
            for name in filter(_OBJECT_FILE.fullmatch, self.files("objects")):
                if os.path.exists(f"{self._worktree.common}/{name}") and "/pack/" not in name:
                    continue  # it has been brought out
                (target := Path(top, name)).parent.mkdir(exist_ok=True)
                with suppress(FileNotFoundError), self._parent(name) as (parent, last):
                    os.link(last, target, src_dir_fd=parent, follow_symlinks=False)
                    if not stat.S_ISREG(target.lstat().st_mode):
                        target.unlink()
            yield f"{top}/objects"

    def loose_refs(self) -> dict[str, str]:
        found = {name: self.line(name) for name in self.files("refs") if not name.endswith(".lock")}
        return {name: value for name, value in found.items() if OBJECT_ID.fullmatch(value)}

    def packed_refs(self) -> dict[str, str]:
        lines = (line.partition(" ") for line in os.fsdecode(self.read("packed-refs") or b"").split("\n"))
        return {name: value for value, _, name in lines if OBJECT_ID.fullmatch(value)}

    @contextmanager
    def _parent(self, name: str, *, makes: bool = False) -> Iterator[tuple[int, str]]:
        *folders, last = name.split("/")
        fd = os.open(self._worktree.inner, _FOLDER)
        try:
            for folder in folders:
                if makes and not _is_folder(folder, fd):
                    delete(folder, fd)
                    os.mkdir(folder, 0o700, dir_fd=fd)
                above, fd = fd, os.open(folder, _FOLDER, dir_fd=fd)
                os.close(above)
            yield fd, last
        finally:
            os.close(fd)


def delete(name: str, parent: int | None = None) -> None:
    """Deletes a file, a link or a whole folder, if it is there, even one that a command has made read-only."""
    if not _is_folder(name, parent):
        with suppress(FileNotFoundError):
            os.unlink(name, dir_fd=parent)
        return
    os.chmod(name, stat.S_IRWXU, dir_fd=parent)
    for _, folders, _, fd in os.fwalk(name, dir_fd=parent):
        for folder in folders:
            if _is_folder(folder, fd):
                os.chmod(folder, stat.S_IRWXU, dir_fd=fd)
    shutil.rmtree(name, dir_fd=parent)


def _is_folder(name: str, parent: int | None) -> bool:
    try:
        return stat.S_ISDIR(os.lstat(name, dir_fd=parent).st_mode)
    except FileNotFoundError:
        return False


def _quoted(value: str) -> str:
    return '"' + value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'
