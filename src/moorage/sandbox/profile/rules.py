"""What a profile says of each real path, before a mode opens its roots and moorage protects its own files."""

import os
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from os.path import realpath
from pathlib import Path

from moorage.config.project import in_main_checkout, project_root
from moorage.domain.settings import Access, Sandbox
from moorage.runtime.clock import clock
from moorage.sandbox.paths import HIDDEN, READ, WRITE, access_to, folded, folded_rules, links_to, parents, within
from moorage.sandbox.profile.entries import Entry, entries
from moorage.sandbox.profile.scan import Globs, shared_globs

SCAN_SECONDS = 20
MOST_MATCHES = 500
"""Each is a mount, which slows every command down."""

_PROTECTED = frozenset((".git", ".codex", ".agents"))
_NARROW = "Narrow the globs or set glob_scan_max_depth, and choose the profile again or start a new thread."


class ProfileRules:
    """A profile's rules for one workspace. Making them looks at a few paths, and only `scan` searches."""

    def __init__(self, sandbox: Sandbox, workspace: str, env: Mapping[str, str]) -> None:
        self.rules = {"/": READ}
        """Real paths with HIDDEN or READ. They need not exist."""
        self.writable: list[str] = []
        """The real paths that the profile makes writable, besides the mode's roots."""
        self.routes = [workspace]
        """The paths, as written, by which a command reaches what is open."""
        self.refusal: str | None = None
        self._depth, self._is_open = sandbox.scan_depth, sandbox.mode == "danger-full-access"
        found = list(entries(sandbox, workspace, env))
        found += list(_across_checkouts(found, sandbox, workspace, env))
        roots = [workspace, "/tmp", *(each.top for each in found if each.top != "/" and not each.below)]
        self._changeable = [realpath(each) for each in roots + [each.path for each in found if each.access == "write"]]
        self._globs = _grouped(found)
        reading = {realpath(each.path) for each in found if each.access == "read" and each.below}
        self._read_only_parts = [folded(path) for path in reading if not within(realpath(workspace), path)]
        for entry in found:
            if entry.access == "deny" and _is_path(entry):
                self._hide(realpath(entry.path))
        self._folded = folded_rules(self.rules)
        granted = [each for each in found if each.access != "deny" and _is_path(each)]
        for entry in sorted(granted, key=lambda each: realpath(each.path)):
            self._grant(entry.path, entry.access, reopens=entry.is_profiles and not entry.is_glob)
            self._folded = folded_rules(self.rules)

    def hides(self, real_path: str) -> bool:
        return self.limit(real_path) == HIDDEN or access_to(folded(real_path), self._folded) == HIDDEN

    def keeps(self, real_path: str) -> bool:
        """Whether a path is in a part of the workspace that the profile has singled out to be read."""
        path = folded(real_path)
        return self.limit(real_path) == READ or any(within(path, part) for part in self._read_only_parts)

    def may_open(self, real_path: str) -> bool:
        """Whether a root may lie here. Where a profile denies only by naming nothing, a client can add one."""
        rules = self._folded if real_path == "/" else self._folded | {"/": READ}
        return self.limit(real_path) != HIDDEN and access_to(folded(real_path), rules) != HIDDEN

    def limit(self, real_path: str) -> int:
        """The most that the globs allow for a path, even one that no search has found."""
        most = WRITE
        for access, globs in self._globs:
            if access != "write" and globs.cover(real_path):
                most = min(most, HIDDEN if access == "deny" else WRITE if self._is_open else READ)
        return most

    def scan(self) -> None:
        """Adds rules for the globs' present matches. It blocks."""
        deadline, count = clock.now() + SCAN_SECONDS, 0
        for access, globs in self._globs:
            try:
                matches = list(globs.find(self._depth, deadline))
            except TimeoutError:
                self.refusal = f"The search for the permission profile's globs took over {SCAN_SECONDS} s. {_NARROW}"
                return
            if (count := count + len(matches)) > MOST_MATCHES:
                self.refusal = f"The permission profile's globs match over {MOST_MATCHES} paths. {_NARROW}"
                return
            for path in matches:
                if access == "deny":
                    self._hide(realpath(path))
                elif globs.cover(path) and (access == "read" or _PROTECTED.isdisjoint(path.split("/"))):
                    self._grant(path, access, reopens=False)
            self._folded = folded_rules(self.rules)

    def settle(self, rules: dict[str, int]) -> dict[str, int]:
        """Drops the profile's rules that change nothing. Takes out and returns those for paths that do not exist."""
        absent: dict[str, int] = {}
        for path in sorted(self.rules.keys() & rules.keys() - {"/"}):
            # A rule inside a hidden /dev still counts, since Landlock opens /dev/shm.
            if rules[path] == access_to(os.path.dirname(path), rules | absent) != WRITE and not within(path, "/dev"):
                del rules[path]
            elif not os.path.exists(path):
                absent[path] = rules.pop(path)
        return absent

    def links(self, rules: dict[str, int]) -> dict[str, str]:
        """The links in hidden directories that lead to what is open, such as /bin, with their targets."""
        found = {}
        for link in (link for route in self.routes for link in links_to(route)):
            with suppress(OSError):
                if access_to(link, rules) == HIDDEN:
                    found[link] = os.readlink(link)
        return found

    def _hide(self, real_path: str) -> None:
        """Hides a path with all that has been opened inside it. A link to /dev/null must not take that device away."""
        if within(real_path, "/dev/shm") or not _is_kernels(real_path, "read"):
            self.rules |= {path: HIDDEN for path in (*self.rules, real_path) if within(path, real_path)}
            self.writable = [path for path in self.writable if not within(path, real_path)]

    def _grant(self, path: str, access: Access, *, reopens: bool) -> None:
        real = realpath(path)
        if self.rules.get(real) == HIDDEN or self.limit(real) == HIDDEN or _is_kernels(real, access):
            return
        # A command or a repository could have laid such a link, so it may close its target, and never open it.
        is_suspect = any(within(link, each) for link in links_to(path) for each in self._changeable)
        if (is_hidden := self.hides(real)) and (is_suspect or not (reopens or self.may_open(real))):
            return
        if is_hidden or not self._is_open:
            self.rules[real] = READ
        self.routes.append(path)
        if access == "write" and not is_suspect:
            self.writable.append(real)


def _across_checkouts(found: list[Entry], sandbox: Sandbox, workspace: str, env: Mapping[str, str]) -> Iterator[Entry]:
    """In a thread's worktree, what a profile closes in either checkout is closed in the other too."""
    if not (twin := in_main_checkout(Path(workspace))):
        return
    top = project_root(Path(realpath(workspace)))
    main = str(in_main_checkout(top))
    for entry in found:
        start, glob = entry.split() if entry.is_glob else (entry.path, "")
        if entry.access == "write" or within(start := realpath(start), str(top)):
            continue
        if within(start, main) and glob:
            yield entry._replace(top=f"{top}{start.removeprefix(main)}", below=glob)
        elif within(start, main) and start != main:
            yield entry._replace(top=str(top), below=os.path.relpath(start, main))
        elif within(main, start) and glob.startswith("**/"):
            yield entry._replace(top=str(top), below=glob)
    yield from (each for each in entries(sandbox, str(twin), env) if each.access == "deny" and each not in found)


def _is_path(entry: Entry) -> bool:
    """Whether an entry names one path. A glob can too, as `app/[id]` does."""
    return not entry.is_glob or os.path.lexists(entry.path)


def _is_kernels(real_path: str, access: Access) -> bool:
    return within(real_path, "/proc") or real_path == "/dev" or (access == "read" and within(real_path, "/dev"))


def _grouped(found: list[Entry]) -> list[tuple[Access, Globs]]:
    """The globs by access and directory, so that one search serves them all. Those that deny come first."""
    groups = defaultdict[tuple[Access, str], list[str]](list)
    for entry in found:
        if entry.is_glob:
            top, glob = entry.split()
            groups[entry.access, realpath(top)].append(glob)
    return [
        (access, shared_globs(top, tuple(globs), ignores_case(top))) for (access, top), globs in sorted(groups.items())
    ]


def ignores_case(directory: str) -> bool:
    """Whether names that differ only in case may be one file here."""
    for path in (directory, *parents(directory)):
        above, name = os.path.split(path)
        if name.swapcase() != name and os.path.exists(path):
            with suppress(OSError):
                if os.path.samestat(os.lstat(path), os.lstat(os.path.join(above, name.swapcase()))):
                    return True
            break
    return sys.platform == "darwin"
