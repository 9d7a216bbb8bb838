"""Turns a thread's sandbox settings into rules over real paths, which every backend and the file tools share."""

import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from os.path import realpath
from pathlib import Path

from moorage.domain.errors import SandboxError
from moorage.domain.settings import Sandbox
from moorage.sandbox.paths import HIDDEN, READ, WRITE, access_to, links_to, parents, within

KERNEL_VIEWS = ("/dev", "/proc")
"""Each backend gives commands a harmless form of these. The daemon's own form is never read on their behalf."""

CODEX_CREDENTIALS = ("auth.json", ".credentials.json")

_WORKTREES = "worktrees"
_SKILLS = "skills"
_LONGEST_POINTER = 8192


@dataclass(frozen=True, kw_only=True)
class Confinement:
    """What one command may read and write, and whether it has a network."""

    rules: tuple[tuple[str, int], ...]
    """Real paths with HIDDEN, READ or WRITE, parents first. The deepest rule above a path decides."""
    workspace: str = "/"
    network: bool = False
    temporary: str = "/tmp"
    """Where the command's tools will put their temporary files."""
    private: str | None = None
    """The thread's own temporary directory, which is the one place for unix sockets."""
    git_data: tuple[str, ...] = ()
    """The git directories whose data is opened to this one command."""
    metadata: frozenset[str] = frozenset()
    """The READ rules that are there for a root's .git and .codex, or for a plugin."""
    links: frozenset[str] = frozenset()
    """Links in writable directories that lead to something protected. No mount can hold a link in place."""
    own_code: str | None = None
    """A part of moorage's installation that stays writable because it belongs to the project."""
    enclosing_plugin: str | None = None
    """The folder of a plugin that makes the workspace read-only."""
    refusal: str | None = None
    """Why no backend can run a command under these settings."""

    def may_read(self, real_path: str) -> bool:
        return access_to(real_path, dict(self.rules)) >= READ

    def may_write(self, real_path: str) -> bool:
        return real_path not in self.links and access_to(real_path, dict(self.rules)) == WRITE

    def paths(self, access: int) -> list[str]:
        return [path for path, given in self.rules if given == access]

    def with_writable(self, real_path: str) -> "Confinement":
        return replace(self, rules=tuple(sorted((dict(self.rules) | {real_path: WRITE}).items())))

    def pins(self) -> list[str]:
        """Writable directories that must keep their names, or a rule below them would miss its mark next time."""
        rules = dict(self.rules)
        above = {parent for path in rules for parent in parents(path)}
        return sorted(path for path in above if path not in rules and access_to(path, rules) == WRITE)

    def check(self) -> None:
        """Raises SandboxError if no command can run under these rules."""
        if self.refusal:
            raise SandboxError(self.refusal)


def confine(
    sandbox: Sandbox,
    workspace: str,
    env: Mapping[str, str],
    home: Path,
    codex_home: Path,
    spill: Path | None,
    plugins: Sequence[str] = (),
) -> Confinement:
    """Works out the rules for one command or patch, from the files as they are now. It never raises: see `refusal`."""
    draft = _Draft()
    homes = [str(home.absolute()), str(codex_home.absolute())]
    real_workspace = realpath(workspace)
    tmpdir = env.get("TMPDIR", "")
    user_home = env.get("HOME") or os.path.expanduser("~")
    roots: list[str] = []
    if sandbox.mode == "workspace-write":
        named = named_roots(sandbox, workspace, env)
        implied = [] if sandbox.exclude_slash_tmp else ["/tmp"]
        if os.path.isabs(tmpdir) and not sandbox.exclude_tmpdir_env_var:
            implied.append(tmpdir)
        roots = draft.open_roots(named, implied, [realpath(each) for each in homes])

    draft.guard_home(homes[1], READ, real_workspace)
    for name in CODEX_CREDENTIALS:
        if os.path.exists(credentials := os.path.join(homes[1], name)):
            draft.guard(credentials, HIDDEN)
    draft.guard_home(homes[0], HIDDEN, real_workspace)
    if spill:
        draft.rules[realpath(spill)] = READ
    for folder in (homes[0], *plugins):
        draft.open_skills(realpath(folder), realpath(home))
    if is_worktree(real_workspace, realpath(home)):
        draft.rules.setdefault(real_workspace, READ)
    if draft.access(real_workspace) == HIDDEN:
        draft.refuse(f"The workspace {workspace} is hidden from sandboxed commands. Work in another directory.")

    own_code = None
    for directory in _installation():
        if within(directory, real_workspace) and not within(realpath(user_home), real_workspace):
            own_code = directory if draft.access(directory) == WRITE else own_code
        elif directory not in roots:
            draft.lower(directory, READ)
    # The repository may begin above the workspace, in another root such as /tmp.
    tops = [*roots, *parents(real_workspace)] if roots else []
    found = [path for root in tops for path in _metadata(root) if path not in roots]
    # A git directory that was named as a root is writable for its worktrees too.
    found = [path for path in found if not any(_is_kept_by(path, root) for root in roots)]
    metadata = {path for path in found if draft.lower(path, READ)}
    metadata.update(realpath(folder) for folder in plugins if draft.guard_plugin(folder))
    around = [folder for folder in map(realpath, plugins) if roots and within(real_workspace, folder)]
    links = sorted(link for link in draft.links if draft.access(link) == WRITE)
    if links:
        draft.refuse(
            f"A command could redirect the symbolic link {links[0]}, which leads to moorage's or Codex's settings. "
            "Replace the link with what it points to, or keep its directory out of the writable roots."
        )
    return Confinement(
        rules=tuple(sorted(draft.rules.items())),
        workspace=real_workspace,
        network=sandbox.network_access,
        temporary=realpath(tmpdir if os.path.isabs(tmpdir) else "/tmp"),
        metadata=frozenset(metadata),
        links=frozenset(links),
        own_code=own_code,
        enclosing_plugin=next(iter(around), None),
        refusal=draft.refusal,
    )


def named_roots(sandbox: Sandbox, workspace: str, env: Mapping[str, str]) -> list[str]:
    user_home = env.get("HOME") or os.path.expanduser("~")
    return [workspace, *(os.path.join(workspace, _expand(root, user_home)) for root in sandbox.writable_roots)]


class _Draft:
    def __init__(self) -> None:
        self.rules = {"/": READ} | dict.fromkeys(KERNEL_VIEWS, HIDDEN)
        self.links: set[str] = set()
        self.refusal: str | None = None

    def access(self, path: str) -> int:
        return access_to(path, self.rules)

    def refuse(self, reason: str) -> None:
        self.refusal = self.refusal or reason

    def lower(self, path: str, access: int) -> bool:
        """Lowers the access to a path. It never raises the access, since a command may have chosen the path."""
        if lowered := self.access(path) > access:
            self.rules[path] = access
        return lowered

    def open_roots(self, named: list[str], implied: list[str], homes: list[str]) -> list[str]:
        real = {root: realpath(root) for root in named + implied if os.path.exists(root)}
        # A link that an earlier command could have made must not widen what the next one may write.
        suspect = {
            root for root in real if any(within(link, each) for link in links_to(root) for each in real.values())
        }
        sound = [path for root, path in real.items() if root not in suspect]
        opened = []
        for root, path in real.items():
            if root in suspect and not any(within(path, each) for each in sound):
                problem = f"is reached through a link that commands can change. Name it by its real path, {path}."
            elif any(within(path, home) and not is_worktree(path, home) for home in homes):
                problem = "is in moorage's or Codex's home, where commands may not write. Choose another directory."
            elif path in KERNEL_VIEWS or within(path, "/proc"):
                problem = "belongs to the kernel. Remove it from writable_roots."
            else:
                self.rules[path] = WRITE
                opened.append(path)
                continue
            if root in named:
                self.refuse(f"The writable root {root} {problem}")
        if os.path.isdir("/sys"):
            self.lower("/sys", READ)
        return opened

    def guard(self, path: str, access: int) -> None:
        self.links.update(links_to(path))
        # A missing path needs a rule only where a command could create it.
        if self.access(real := realpath(path)) == WRITE or os.path.isfile(real) or os.path.isdir(real):
            self.lower(real, access)
        if within(real, "/dev/shm") and self.access(real) == HIDDEN:
            self.rules[real] = HIDDEN  # the rule for /dev will not do, since Landlock has to open /dev/shm

    def guard_plugin(self, folder: str) -> bool:
        """Makes a plugin's whole folder read-only. Returns whether that takes it back from a root around it."""
        self.links.update(links_to(folder))
        real = realpath(folder)
        self.rules = {path: given for path, given in self.rules.items() if given != WRITE or not within(path, real)}
        return self.lower(real, READ) and os.path.exists(real)

    def open_skills(self, folder: str, home: str) -> None:
        """Lets commands read the skills, but no other part of the home through a link among them."""
        if (
            within(skills := os.path.join(folder, _SKILLS), home)
            and os.path.isdir(skills)
            and not os.path.islink(skills)
        ):
            self.rules[skills] = READ

    def guard_home(self, home: str, access: int, workspace: str) -> None:
        """Protects a home, and what its links point to, as dotfile managers leave them."""
        self.guard(home, access)
        if access == HIDDEN:
            # A readable rule from Codex's side must not open any of it.
            for path in [path for path, given in self.rules.items() if given == READ and within(path, realpath(home))]:
                self.rules[path] = HIDDEN
        for link in _links_in(home):
            if within(workspace, target := realpath(link)):
                continue
            if os.path.exists(target):
                self.guard(link, READ if link.endswith((".md", f"/{_SKILLS}")) else access)
            elif link.endswith(".toml"):
                self.links.update(links_to(link))
                if self.lower(target, READ):
                    self.refuse(f"{link} points to {target}, which a command could create. Create it or drop the link.")


def _links_in(directory: str) -> list[str]:
    with suppress(OSError), os.scandir(directory) as entries:
        return [entry.path for entry in entries if entry.is_symlink()]
    return []


def is_worktree(path: str, home: str) -> bool:
    """Whether a path is in the part of Codex's home where it checks projects out, which holds no settings."""
    return within(os.path.dirname(path), os.path.join(home, _WORKTREES))


def _expand(root: str, user_home: str) -> str:
    return user_home + root[1:] if root == "~" or root.startswith("~/") else root


def _installation() -> list[str]:
    """What the keeper, the Landlock launcher and the next daemon run from."""
    packages = parents(realpath(__file__))[2]
    return sorted({packages, realpath(sys.prefix), realpath(sys.base_prefix)})


def _metadata(root: str) -> list[str]:
    git = os.path.join(root, ".git")
    found = [git, os.path.join(root, ".codex")]
    if (pointer := _first_line(git)).startswith("gitdir:"):
        found.append(gitdir := os.path.join(root, pointer.removeprefix("gitdir:").strip()))
        if common := _first_line(os.path.join(gitdir, "commondir")):
            found.append(os.path.join(gitdir, common))
    return sorted(realpath(path) for path in found if os.path.exists(path))


def _is_kept_by(path: str, root: str) -> bool:
    """Whether a path is the git directory of a linked worktree, and `root` is the one that it shares."""
    return os.path.dirname(path) == os.path.join(root, _WORKTREES) and os.path.isfile(os.path.join(root, "HEAD"))


def _first_line(path: str) -> str:
    if os.path.isfile(path):
        with suppress(OSError), open(path, "rb", opener=lambda name, mode: os.open(name, mode | os.O_NONBLOCK)) as file:
            return os.fsdecode(file.readline(_LONGEST_POINTER).strip())
    return ""
